"""A result bears the name of a device only if the framework says that every stage of it was computed there."""

from dataclasses import replace

from qconform.adapters.worker.folders import FRAMEWORKS
from qconform.results.reply import Reply
from qconform.targets.manifest import Target


def on_device(reply: Reply, target: Target, device: str) -> Reply:
    """The reply, or an error in its place if its outputs may come from another device.

    An outside adapter that reports no stage is taken at its word: its `start` has accepted the device.
    """
    if reply.status != "ok":
        return reply
    if elsewhere := [f"{stage} ran on {found}" for stage, found in reply.devices.items() if found != device]:
        message = f"--device {device} was asked for, but {', '.join(elsewhere)}"
    elif not reply.devices and device != "cpu" and target.framework.path.parent == FRAMEWORKS:
        message = f"--device {device} was asked for, and the adapter gave no evidence of where it ran"
    else:
        return reply
    return replace(reply, status="error", message=message, outputs={})
