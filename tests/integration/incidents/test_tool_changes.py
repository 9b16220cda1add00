"""Which differences between two lists of tools are a change."""

import msgspec
import pytest

from tasks_bridge import recorder
from tasks_bridge.models import ServerChange, ToolList
from tasks_bridge.protocol import facts
from tasks_bridge.protocol.descriptions import read_tools
from tasks_bridge.protocol.validation import validated

TOOL = {"name": "work", "annotations": {"readOnlyHint": True, "openWorldHint": False}}
WRITES = {"annotations": {"readOnlyHint": False}}


def changes_after_listing(story, *, by_old_wrap=False, **fields):
    (tool,) = read_tools({"tools": [TOOL | fields]})
    tool = msgspec.structs.replace(tool, details_digest=None) if by_old_wrap else tool
    recorder.record([story.observation(validated(facts.ToolsListed((tool,), is_only_page=True)), 0)])
    return list(ServerChange.objects.values_list("message", flat=True))


@pytest.mark.parametrize(
    "fields", [WRITES, {"annotations": None}, {"outputSchema": {"type": "object"}}, {"title": "W"}]
)
def test_other_annotations_or_another_output_schema_or_title_are_a_change(story, fields):
    changes_after_listing(story)
    assert changes_after_listing(story, **fields) == ["Tools changed: work."]


def test_another_order_of_keys_or_a_null_is_no_change(story):
    changes_after_listing(story)
    reordered = dict(reversed(TOOL["annotations"].items()))
    assert changes_after_listing(story, annotations=reordered, outputSchema=None) == []


def test_a_list_from_an_earlier_release_makes_no_change(story):
    changes_after_listing(story)
    ToolList.objects.update(details=None)
    assert changes_after_listing(story) == []
    assert changes_after_listing(story, by_old_wrap=True) == []
    assert changes_after_listing(story, **WRITES) == ["Tools changed: work."]
