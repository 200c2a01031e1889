"""Starts Ray: a private instance on loopback, or a connection to a cluster.

This is the only file that uses Ray's private modules, which is why Ray's version has an upper end.
"""

import contextlib
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tausweep.errors import RunError
from tausweep.variables import temporary_variables

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` makes each worker build an environment
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listens on loopback only
    "RAY_worker_niceness": "0",  # at Ray's low priority, any busy program bunches paced calls
}
_SET_BY_RAY = ("PYTHONBREAKPOINT", "RAY_CLIENT_MODE")  # and left set when it is shut down


def in_ray_job() -> bool:
    """Say whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


@contextlib.contextmanager
def ray_running(cpus: int, address: str | None = None) -> Iterator[None]:
    """Have Ray running for a block. One that the caller has started is used, and left running."""
    own = {name: os.environ.get(name, "") for name in _SET_BY_RAY}
    with temporary_variables(_QUIET | own):
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
    if ray.is_initialized():
        yield
        return
    with tempfile.TemporaryDirectory(prefix="tausweep-") as home, temporary_variables(own):
        # A head asks the cloud metadata addresses where it is, unless its home has this file.
        # The user's home is left alone, and each worker takes it back when it starts.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        private = _PRIVATE | {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        private["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # other users of the machine are kept out
        spans_machines = ray_constants.ENABLE_RAY_CLUSTER
        try:
            with temporary_variables(_QUIET if address else _QUIET | private):
                if address:
                    _connect(address)
                else:
                    ray_constants.ENABLE_RAY_CLUSTER = False  # read from the environment at import
                    AuthenticationTokenLoader.instance().reset_cache()
                    ray.init(
                        "local",
                        num_cpus=cpus,
                        num_gpus=0,
                        resources={"TPU": 0},  # finding a TPU also asks the metadata addresses
                        object_store_memory=256 << 20,
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                    )
            yield
        finally:
            ray.shutdown()
            AuthenticationTokenLoader.instance().reset_cache()
            ray_constants.ENABLE_RAY_CLUSTER = spans_machines


def _connect(address: str) -> None:
    import ray

    # Left alone, Ray tries a wrong address 20 times, for about half a minute each.
    attempts = "RAY_gcs_server_port_wait_time_s"
    try:
        with temporary_variables({attempts: os.environ.get(attempts, "1")}):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ValueError, ray.exceptions.RayError) as error:  # a refused token is one
        raise RunError(f"Cannot join a Ray cluster at {address}: {error}") from None
    except ConnectionError as error:
        fix = "Check the address, and run this on one of the cluster's nodes."
        raise RunError(f"Cannot join a Ray cluster: {str(error).rstrip('.')}. {fix}") from None
