"""Connecting several processes through JAX's distributed runtime."""

import os

import jax

from data_pipeline.errors import UserError
from jaxmt.backend.processes import connect_collectives, is_primary_process
from jaxmt.console import console

# JAX reads all of these. `sbatch` and `salloc` set only some; `srun` sets the rest.
_SLURM_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_DETECTION_METHODS = {"auto": None, "slurm": "slurm"}
_MAX_PORT = 65535


def join(cluster: str, processes: int | None = None, process_id: int | None = None) -> None:
    """Connects this process to the others. It must come before any other use of JAX.

    Args:
        cluster: Process 0's `HOST:PORT`; or `slurm`; or `auto`, which has JAX detect the cluster, and may
            query a cloud's metadata server.
        processes: The number of processes, with `HOST:PORT`.
        process_id: This process's index, from 0, with `HOST:PORT`.
    """
    address = None if cluster in _DETECTION_METHODS else cluster
    if address is not None:
        _check_address(address, processes, process_id)
    if cluster == "slurm":
        _check_slurm_environment()
    jax.config.update("jax_enable_preemption_service", False)  # which would intercept SIGTERM
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            cluster_detection_method=_DETECTION_METHODS.get(cluster, "deactivate"),
            coordinator_bind_address=address,  # and not every interface
        )
        console.quiet = not is_primary_process()  # this initialises the devices
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Cannot join --cluster {cluster}: {error}") from None
    # Only process 0 writes JAX's cache, and a program read from it can deadlock with a newly compiled one.
    jax.config.update("jax_enable_compilation_cache", False)
    connect_collectives()


def is_joined() -> bool:
    """Returns whether this process is connected to a cluster."""
    return jax.distributed.is_initialized()


def _check_address(address: str, process_count: int | None, process_id: int | None) -> None:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) <= _MAX_PORT):
        raise UserError(
            f"--cluster {address} must be auto, slurm, or HOST:PORT with a port up to {_MAX_PORT}."
        )
    if process_id not in range(process_count or 0):
        raise UserError(f"--cluster {address} needs --processes N and a --process-id from 0 to N-1.")


def _check_slurm_environment() -> None:
    if missing := [name for name in _SLURM_VARIABLES if name not in os.environ]:
        raise UserError(
            f"--cluster slurm works only in a task that srun started; these variables are not set: "
            f"{', '.join(missing)}. Start the command with srun, or with launch/slurm.sh."
        )
