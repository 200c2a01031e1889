"""Posts logged requests with aiohttp and nothing else: floor.py LOG URL TIMES."""

import asyncio
import sys
from pathlib import Path

import aiohttp
import orjson
import uvloop


async def main(log, url, times):
    bodies = [orjson.loads(line)["request"] for line in Path(log).read_bytes().splitlines()]
    due, headers = iter(bodies * int(times)), {"Content-Type": "application/json"}

    async def post(session):
        for body in due:
            async with session.post(
                f"{url}/chat/completions", data=orjson.dumps(body), headers=headers
            ) as reply:
                assert orjson.loads(await reply.read())["choices"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(post(session) for _ in range(200)))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
