"""Asks the judge about stored transcripts."""

import asyncio
from collections.abc import Sequence

from tausweep.episode.judge import ask_judge
from tausweep.episode.ports import Check, EpisodeFault
from tausweep.episode.transcript import Json
from tausweep.models.gateway import Gateway, GatewaySettings
from tausweep.models.local import local_gateway
from tausweep.operations.calling import AT_ONCE, calls_about, number_of
from tausweep.operations.recheck import Rechecked
from tausweep.store.writer import RunWriter

Verdicts = tuple[list[Check], list[Json]]  # and the calls that they took


async def judge_all(
    episodes: Sequence[tuple[Json, Rechecked]], settings: GatewaySettings, writer: RunWriter
) -> list[Verdicts | EpisodeFault]:
    cached = writer.replies([number_of(row) for row, _ in episodes])
    turns = asyncio.Semaphore(AT_ONCE)

    async def judge(gateway: Gateway, row: Json, found: Rechecked) -> Verdicts | EpisodeFault:
        calls = calls_about(row, found.task, "judge", gateway, writer, cached)
        async with turns:
            try:
                checks = await ask_judge(calls, found.judge_request or [], found.task.judged)
            except EpisodeFault as failure:
                return failure
        return checks, calls.calls

    async with local_gateway(settings) as gateway:
        return await asyncio.gather(*(judge(gateway, *episode) for episode in episodes))
