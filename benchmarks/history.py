"""Pages, API and commands on histories of three sizes, beside Flower's task table."""

import contextlib
import statistics
import time
from functools import partial

from benchmarks.measuring import median_ms, megabytes, ratio, serving, table
from benchmarks.stores import HUGE, LARGE, SMALL, Histories, seeding
from tests.support.agent import http_client
from tests.support.peers import python_with
from tests.support.processes import eventually
from tests.support.users import new_user

ROUNDS = 7
# Our query, and Flower's.
SEARCHES = {
    "List": ("", ""),
    "Filter": ("outcome:failed", "state:FAILURE"),
    "Search, common word": ("order", "order"),
    "Search, rare word": ("order-777", "order-777"),
    "Search, no match": ("nothing-has-this", "nothing-has-this"),
}
QUERIES = [
    *("server:server-4 tool:tool_9", "tool:tool_2 object", "args.order:order-777", "id:no-such-id", "source:api"),
    *("client:claude", "cancel:any", "duration:>25s", "ended:>20d", "changed:>20d", "-outcome:succeeded,failed", "zq"),
    *("label.user.id:u1", "label.user.id:u777", "error:new", f"trace:{'0123abcd' * 4}"),
    *("lambda", "metaclass", "outcome:failed generator", "label.user.id:u20", "duration:>3s", "order-7"),
    "-server:server-0,server-1,server-2,server-3,server-4",
]
PATHS = [
    *(f"/tasks?q={query}" for query in QUERIES),
    *("/tasks?sort=longest", "/tasks?sort=changed&q=outcome:failed", "/tasks?sort=longest&q=tool:tool_9"),
    *("/", "/?period=30d", "/tasks/500", "/tasks/suggestions?typed=args.", "/servers", "/servers/server-0", "/agents"),
    *("/audit", "/audit?action=task.cancel&until=2020-01-01", "/system", "/cancels"),
    *("/errors", "/errors?period=30d", "/agents/AGENT", "/servers/server-0/tool?name=tool_1", "/blocks"),
    *("/waterfall?q=label.user.id:u2", "/?period=30d&agent=AGENT&tool=tool_2"),
]
_TABLE = "draw=1&start=0&length=50&order[0][column]=0&columns[0][data]=received&order[0][dir]=desc"


def requests_for(lens):
    browser, asked = new_user(lens, role="operator")[1], {}
    for name, (query, _) in SEARCHES.items():
        asked[f"{name}: API"] = (lens.api, f"/tasks?q={query}")
        asked[f"{name}: page"] = (browser, f"/tasks?q={query}")
    deep = f"/tasks?cursor={lens.get('/tasks', q='age:>25d')['next_cursor']}"
    agent = lens.get("/tasks", q="server:server-0 tool:tool_1")["items"][0]["agent"]
    asked |= {f"`{path}`": (browser, path.replace("AGENT", agent)) for path in PATHS}
    asked |= {f"`/api/v1{path}`": (lens.api, path) for path in ("/errors?period=30d", "/statistics?period=30d")}
    asked["`/metrics`"] = (lens.api, f"{lens.url}/metrics")
    return {**asked, "A page 25 days deep": (browser, deep), "The same: API": (lens.api, deep)}


def in_turn(*subjects):
    """Each is a client and a path, or None."""

    def once(client, path):
        return median_ms(lambda: client.get(path).raise_for_status(), 1)

    rounds = [[once(*subject) if subject else 0.0 for subject in subjects] for _ in range(ROUNDS)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


def pages(folder, store, sizes, installations):
    python, asked = python_with("flower", "flower==2.2.*"), [*map(requests_for, installations)]
    with serving(folder, python, "flower_with_tasks.py", LARGE) as (flower, url):
        client, rows = http_client(base_url=url), []
        for name in asked[0]:
            # Flower has no charts or errors, so those are set beside its list.
            both = SEARCHES.get("List" if "period=30d" in name else name.partition(":")[0])
            theirs = both and (client, f"/tasks/datatable?{_TABLE}&search[value]={both[1]}")
            small, large, huge, peer = in_turn(*(each[name] for each in asked), theirs)
            rows.append([name, small, large, huge, ratio(huge, large), peer or "", ratio(peer, huge) if peer else ""])
        header = ["Work", *(f"{size:,}" for size in sizes), "Growth", "Flower", "Against the largest"]
        table(f"History on {store}: milliseconds", header, rows)
        return megabytes(flower, "rss"), float(flower.output.split()[0])


def export(lens):
    """Lines a second, over the first five seconds."""
    lines, started = 0, time.perf_counter()
    with lens.api.stream("GET", "/tasks/export") as response:
        for chunk in response.raise_for_status().iter_raw():
            lines += chunk.count(b"\n")
            if time.perf_counter() > started + 5:
                break
    return lines / (time.perf_counter() - started)


def upkeep(lens):
    def restart():
        lens.process.stop()
        lens.start()

    figures = {"Export, rows a second": export(lens), "Memory, MB": megabytes(lens.process)}
    figures["The same, counting shared pages in each process"] = megabytes(lens.process, "rss")
    figures["Disk, MB"] = lens.get("/storage")["bytes"]["database"] / 1e6
    figures["`audit verify`, ms"] = median_ms(lambda: lens.run("audit", "verify"), 1)
    return {**figures, "Start-up, ms": median_ms(restart, 3)}


def redaction(lens):
    remote = {"TASKLENS_URL": lens.url, "TASKLENS_TOKEN": lens.token}
    commands = {"`redact`": ["redact"], "`tasks erase`": ["tasks", "erase", "500", "--reason", "benchmark"]}
    with contextlib.closing(lens):
        return {
            name: median_ms(partial(lens.run, *command, "--yes", env=remote), 1) / 1000
            for name, command in commands.items()
        }


def pruning(lens):
    def tasks():
        return lens.get("/facets")["total"]["counts"]["all"]

    before = tasks()
    lens.api.put("/storage/retention", json={"task_days": 24})
    first = eventually(lambda: (left := tasks()) < before and left, every=0.05)
    started = time.perf_counter()
    eventually(lambda: not lens.tasks("ended:>24d1h"), 600, every=0.25)
    return (first - tasks()) / (time.perf_counter() - started)


def run(folder, options):
    for store in options.stores:
        with Histories(options.keep or folder, store, options.seed) as histories:
            sizes = (SMALL, LARGE, HUGE[store])
            histories.of(sizes[-1]).close()
            installations = [*map(histories.of, sizes)]
            flowers_memory, flowers_rate = pages(folder, store, sizes, installations)
            figures = [upkeep(lens) for lens in installations]
            rows = [[name, *(each[name] for each in figures)] for name in figures[0]]
            table(f"Upkeep on {store}", ["Work", *(f"{size:,}" for size in sizes)], rows)
            for lens in installations:
                lens.close()
            redacting = [redaction(histories.copy(size)) for size in (SMALL, LARGE)]
            rows = [[name, *(each[name] for each in redacting)] for name in redacting[0]]
            table(f"Redacting again on {store}, s", ["Work", f"{SMALL:,}", f"{LARGE:,}"], rows)
            pruned = pruning(scratch := histories.copy(LARGE))
            scratch.close()
            ours, saving = map(float, seeding(scratch, "compare", options.seed).split())
            header = ["Changes recorded a second", "With save()", "Ratio", "Flower's", "Pruned a second", "Flower's MB"]
            row = [ours, saving, ratio(ours, saving), flowers_rate, pruned, flowers_memory]
            table(f"At {LARGE:,} rows on {store}", header, [row])
