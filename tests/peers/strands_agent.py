"""Calls a task tool with the real Strands client. Arguments: URL KEY TOOL ARGUMENTS [POLL_TIMEOUT]."""

import json
import sys
from datetime import timedelta

from strands.tools.mcp import MCPClient

url, key, tool, arguments, *patience = sys.argv[1:]
config = {"poll_timeout": timedelta(seconds=float(patience[0]))} if patience else {}
with MCPClient(url=url, headers={"Tasklens-Key": key}, tasks_config=config) as client:
    client.list_tools_sync()
    print(json.dumps(client.call_tool_sync("use-1", tool, json.loads(arguments))))
