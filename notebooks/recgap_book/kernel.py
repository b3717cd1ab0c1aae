"""Starts the notebooks' kernel with encrypted sockets, since others on a shared machine can reach a loopback port."""

from typing import Any

from jupyter_client.provisioning import LocalProvisioner


class EncryptedProvisioner(LocalProvisioner):
    """Papermill has no option for this, so the kernel's own specification asks for it."""

    async def pre_launch(self, **kwargs: Any) -> dict[str, Any]:
        return await super().pre_launch(**kwargs | {"transport_encryption": "required"})
