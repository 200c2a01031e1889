"""Learns a provider's quota from its 429s and headers, and stops pacing once they end."""

from collections import deque
from math import inf

from tausweep.models.permits import Traffic

WINDOW = 60.0  # seconds of traffic that a rate is measured over
NOISE = 0.12  # without Retry-After, a smaller share of 429s than this is not taken for a limit
JITTER = 0.02  # the share of 429s that uneven arrival can cause at a rate that the job has right
FORGET_AT = 16  # the multiple of the learned rate at which pacing ends


class AdaptiveRate:
    """The rate at which one provider accepts requests, as far as its refusals show.

    After a cut, the rate grows as base * (1 + (t / doubling)^2), which is slow near what worked.
    """

    def __init__(self, job_sets_rate: bool) -> None:
        self.tolerance = JITTER if job_sets_rate else 0.0
        self.resume_at = 0.0
        self._base: float | None = None
        self._doubling = WINDOW
        self._accepted = 0  # since the last cut
        self._refused = False  # whether the rate comes from refusals, and not from headers
        self._samples: deque[tuple[float, int, int]] = deque()  # time, sent, throttled

    def rate(self, now: float) -> float | None:
        """Return the allowed requests a second, or None for no limit."""
        growth = 1 + (max(now - self.resume_at, 0) / self._doubling) ** 2
        return self._base * growth if self._base and growth < FORGET_AT else None

    def observe(self, now: float, traffic: Traffic) -> None:
        self._samples.append((now, traffic.sent, traffic.throttled))
        while self._samples[0][0] < now - WINDOW:
            self._samples.popleft()
        self._accepted += traffic.sent - traffic.throttled
        current = self.rate(now)
        if now < self.resume_at:
            return  # these are answers to requests sent before the cut
        if traffic.throttled and self._over_quota(traffic):
            pause = 1.0 if traffic.retry_after is None else traffic.retry_after
            accepted = sum(sent - throttled for _, sent, throttled in self._samples)
            # The requests accepted so far are what the provider allows until the pause ends.
            measured = accepted / max(now - self._samples[0][0] + pause, 1.0)
            known = [r for r in (measured, traffic.advertised, current and 0.9 * current) if r]
            self._base = min(known) if accepted > 0 else None  # none accepted: an outage
            # A cut that rests on few requests is undone quickly. Otherwise occasional 429s with
            # Retry-After would keep lowering the rate.
            evidence = accepted if traffic.retry_after is None else self._accepted
            self._doubling = min(max(evidence / 8, 2.0), WINDOW)
            self._accepted, self.resume_at, self._refused = 0, now + pause, True
        elif traffic.advertised and not self.tolerance:
            # A rate of tokens is only an estimate in calls, so it may rise too. After refusals it
            # may not, since others seem to be using the same quota.
            if self._refused and (current or inf) <= traffic.advertised:
                return
            self._base, self._doubling, self.resume_at = 0.95 * traffic.advertised, WINDOW, now
            self._refused = False

    def _over_quota(self, latest: Traffic) -> bool:
        sent, throttled = (sum(sample[n] for sample in self._samples) for n in (1, 2))
        stray = throttled <= self.tolerance * sent
        return not stray and (latest.retry_after is not None or self._congested())

    def _congested(self) -> bool:
        """Say whether many of the latest 60 or so requests since the last cut were refused."""
        sent = throttled = 0
        for at, more_sent, more_throttled in reversed(self._samples):
            if at < self.resume_at or sent >= 60:
                break
            sent, throttled = sent + more_sent, throttled + more_throttled
        return throttled >= 8 and throttled > NOISE * sent
