"""What to say when JAX cannot start the platform that it was asked for."""

import jax


def why_no_device() -> str | None:
    """Why JAX cannot start, if it cannot. Without the plugin of the platform asked for, it fails an assertion."""
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:
        platforms = jax.config.values["jax_platforms"]
        asked = f" for JAX_PLATFORMS={platforms}" if platforms else ""
        return (
            f"JAX cannot start a device{asked}: {str(error).rstrip('.') or 'it finds no such hardware or plugin'}. "
            "For an NVIDIA card, install jaxreplica with its `cuda` extra; for the CPU, set JAX_PLATFORMS=cpu"
        )
    return None
