"""What the demo servers do. Between them, the tools show every way in which a task can go."""

import asyncio
import base64
import random
from collections.abc import Callable
from dataclasses import dataclass

from mcp import MCPError

from dashboard.demo.jobs import Job, Json, Work

INTERNAL_ERROR = -32603


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    mode: str
    properties: Json
    example: Callable[[], Json]
    work: Work
    obeys_cancel: bool = True

    @property
    def input_schema(self) -> Json:
        required = [name for name, schema in self.properties.items() if "default" not in schema]
        return {"type": "object", "properties": self.properties, "required": required}


def text(value: str, **more: object) -> Json:
    return {"content": [{"type": "text", "text": value}], **more}


def about(seconds: float) -> float:
    return seconds * random.lognormvariate(0, 0.3)


def account() -> str:
    return f"acct_{random.randrange(1000, 1060)}"


async def export_invoices(job: Job) -> Json:
    await job.steps("Exporting page", 8, about(9))
    rows, name = random.randrange(800, 9000), f"invoices-{job.arguments['month']}.{job.arguments.get('format', 'csv')}"
    result = text(f"Exported {rows:,} invoices.", structuredContent={"rows": rows, "batch": 2**62 + rows})
    result["content"].append({"type": "resource_link", "name": name, "uri": f"s3://demo-exports/{name}"})
    return result


async def charge_card(job: Job) -> Json:
    await job.steps("Contacting the card network, attempt", 1, about(2.5))
    if job.arguments["amount_cents"] > 40_000:
        return text("The card was declined: insufficient funds.", isError=True)
    return text("Charged.", structuredContent={"charge": f"ch_{job.id[:10]}", "captured": True})


async def reconcile_ledger(job: Job) -> Json:
    await job.steps("Matching statement", 3, about(4))
    if job.arguments["ledger"] == "eu-payables":
        job.set_status("Waiting for a lock on ledger_entries")
        await asyncio.Event().wait()
    return text("The ledger balances.")


async def confirm_write_off(job: Job) -> Json:
    schema = {"type": "object", "properties": {"confirm": {"type": "boolean"}}, "required": ["confirm"]}
    answer = await job.ask(f"Write off the open balance of {job.arguments['account']}?", schema)
    return text("Written off." if (answer.get("content") or {}).get("confirm") else "Left as it was.")


async def look_up_balance(job: Job) -> Json:
    return text(f"{job.arguments['account']} owes {random.randrange(20, 900)} EUR.")


async def crawl_site(job: Job) -> Json:
    if "archive" in job.arguments["url"]:
        await job.steps("Fetching page", 400, 800)
    await job.steps("Fetching page", 6, about(7))
    if "legacy" in job.arguments["url"]:
        raise MCPError(code=INTERNAL_ERROR, message="The crawler ran out of memory on /sitemap.xml")
    return text(f"Crawled {job.arguments['url']}: 6 pages, no broken links.")


async def render_chart(job: Job) -> Json:
    await job.steps("Drawing series", 2, about(3))
    points = " ".join(f"{10 + 30 * x},{random.randrange(15, 105)}" for x in range(11))
    picture = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="320" height="120"><rect width="320" height="120" fill="#eef"/>'
        f'<polyline points="{points}" fill="none" stroke="#44c" stroke-width="3"/></svg>'
    )
    result = text(f"Chart of {job.arguments['metric']}:")
    result["content"].append(
        {"type": "image", "mimeType": "image/svg+xml", "data": base64.b64encode(picture.encode()).decode()}
    )
    return result


async def publish_report(job: Job) -> Json:
    await job.steps("Checking section", 2, 2)
    properties = {
        "audience": {"type": "string", "title": "Audience", "enum": ["team", "company", "public"]},
        "note": {"type": "string", "title": "Note for readers", "maxLength": 200},
        "notify": {"type": "boolean", "title": "Notify subscribers", "default": True},
    }
    question = f"Who may read “{job.arguments['title']}”?"
    answer = await job.ask(question, {"type": "object", "properties": properties, "required": ["audience"]})
    if answer.get("action") != "accept":
        return text("The report stays a draft.")
    return text(f"Published to the {answer['content']['audience']} audience.")


async def rebuild_index(job: Job) -> Json:
    await job.steps("Rebuilding shard", 48, 240)
    return text("The index is rebuilt.")


async def count_words(job: Job) -> Json:
    return text(str(len(job.arguments["text"].split())))


STRING = {"type": "string"}
BILLING = [
    Tool(
        "export_invoices",
        "Export a month's invoices to object storage.",
        "required",
        {
            "month": {"type": "string", "description": "Such as 2026-11"},
            "format": {"type": "string", "enum": ["csv", "parquet"], "default": "csv"},
        },
        lambda: {"month": f"2026-{random.randrange(1, 13):02}", "format": random.choice(["csv", "parquet"])},
        export_invoices,
    ),
    Tool(
        "charge_card",
        "Charge an account's card. Large amounts are declined.",
        "optional",
        {"account": STRING, "amount_cents": {"type": "integer", "minimum": 1}, "api_key": STRING},
        lambda: {"account": account(), "amount_cents": random.randrange(500, 47_000), "api_key": "demo-key-1234"},
        charge_card,
    ),
    Tool(
        "reconcile_ledger",
        "Match a ledger with the bank's statements. The eu-payables ledger hangs.",
        "required",
        {"ledger": STRING},
        lambda: {"ledger": random.choice(["us-receivables", "us-payables", "eu-receivables"])},
        reconcile_ledger,
    ),
    Tool(
        "confirm_write_off",
        "Write off a balance, after asking.",
        "required",
        {"account": STRING},
        lambda: {"account": account()},
        confirm_write_off,
    ),
    Tool(
        "look_up_balance",
        "Read a balance.",
        "forbidden",
        {"account": STRING},
        lambda: {"account": account()},
        look_up_balance,
    ),
]
RESEARCH = [
    Tool(
        "crawl_site",
        "Crawl a site and check its links. Archives take very long, and legacy sites crash the crawler.",
        "required",
        {"url": STRING, "options": {"type": "object", "default": {}}},
        lambda: {
            "url": f"https://{random.choice(['docs', 'blog', 'shop', 'status', 'help', 'legacy'])}.example.com",
            "options": {"depth": random.randrange(1, 4), "skip": ["*.pdf"]},
        },
        crawl_site,
    ),
    Tool(
        "render_chart",
        "Draw a metric as an image.",
        "optional",
        {"metric": STRING},
        lambda: {"metric": random.choice(["signups", "churn", "revenue"])},
        render_chart,
    ),
    Tool(
        "publish_report",
        "Publish a report, after asking who may read it.",
        "required",
        {"title": STRING},
        lambda: {"title": random.choice(["Q4 churn", "Pricing survey", "Competitor notes"])},
        publish_report,
    ),
    Tool(
        "rebuild_index",
        "Rebuild a search index. It accepts a cancel and carries on.",
        "required",
        {"index": STRING},
        lambda: {"index": random.choice(["articles", "products"])},
        rebuild_index,
        obeys_cancel=False,
    ),
    Tool("count_words", "Count words.", "forbidden", {"text": STRING}, lambda: {"text": "a b c"}, count_words),
]
