"""The connection to a Docker engine, and twoarm's volumes in it."""

import os
from contextlib import suppress

import docker
from docker.context import ContextAPI
from docker.errors import DockerException, NotFound

from twoarm.sandbox.docker_box import engine_errors
from twoarm.sandbox.interface import SandboxError
from twoarm.sandbox.store import COMPLETE, Store

API_SECONDS = 300
LABEL = "twoarm"
_PREFIX = "twoarm-"
_NO_SSH = (
    "twoarm cannot reach a Docker engine at an ssh:// address. Forward its socket, and point DOCKER_HOST at that:\n"
    '  ssh -fN -L "$HOME/docker.sock:/var/run/docker.sock" USER@HOST\n'
    '  export DOCKER_HOST="unix://$HOME/docker.sock"'
)


class DockerStore(Store):
    """Volumes in a Docker engine."""

    def __init__(self) -> None:
        try:
            # The SDK's ssh connections are no sockets, which a command's streams have to be.
            address = os.environ.get("DOCKER_HOST") or ContextAPI.kwargs_from_context().get("base_url", "")
            if address.startswith("ssh:"):
                raise SandboxError(_NO_SSH)
            self.client = docker.from_env(timeout=API_SECONDS, max_pool_size=64)
            self.engine = self.client.info()
        except (DockerException, OSError) as error:
            raise SandboxError(f"No Docker engine answers. Start one, or point DOCKER_HOST at it. ({error})") from error
        # Not the engine's id, which Podman makes up anew for each answer.
        super().__init__(f"{self.engine.get('Name')}:{self.engine.get('DockerRootDir')}")

    def name(self, volume: str) -> str:
        return _PREFIX + volume

    def create(self, volume: str) -> None:
        with engine_errors("make a volume"):
            self.client.api.create_volume(self.name(volume), labels={LABEL: "volume"})

    def exists(self, volume: str) -> bool:
        with engine_errors("look up a volume"), suppress(NotFound):
            return bool(self.client.api.inspect_volume(self.name(volume)))
        return False

    def holds(self, volume: str) -> bool:
        return self.exists(volume) and self.exists(volume + COMPLETE)

    def _mark_complete(self, volume: str) -> None:
        self.create(volume + COMPLETE)

    def stamp(self, volume: str) -> str:
        with engine_errors("look up a volume"):
            return str(self.client.api.inspect_volume(self.name(volume + COMPLETE))["CreatedAt"])

    def remove(self, volume: str) -> None:
        for each in (volume + COMPLETE, volume):
            with engine_errors("remove a volume"), suppress(NotFound):
                self.client.api.remove_volume(self.name(each))

    def sizes(self) -> dict[str, int]:
        api = self.client.api
        with engine_errors("list its volumes"):
            # From API 1.52 on the volumes have another place, and are listed only on request. The SDK cannot ask.
            address = f"{api.base_url}/v{api.api_version}/system/df?type=volume&verbose=1"
            (answer := api.get(address, timeout=API_SECONDS)).raise_for_status()
            usage = answer.json()
        volumes = usage.get("Volumes") or usage.get("VolumeUsage", {}).get("Items") or []
        return {
            volume["Name"].removeprefix(_PREFIX): max(0, volume["UsageData"]["Size"])
            for volume in volumes
            # One that a container has mounted belongs to a twoarm with another cache.
            if LABEL in (volume["Labels"] or {})
            and not volume["Name"].endswith(COMPLETE)
            and not volume["UsageData"]["RefCount"]
        }

    def remove_leftovers(self, owner: str) -> None:
        with engine_errors("list its containers"):
            for container in self.client.api.containers(all=True, filters={"label": f"{LABEL}={owner}"}):
                self.remove_container(container["Id"])
            for volume in self.client.api.volumes(filters={"name": self.name(owner)})["Volumes"] or ():
                self.remove(volume["Name"].removeprefix(_PREFIX))

    def remove_container(self, container: str) -> None:
        # It may have removed itself. If the engine is down, it does so when the engine returns.
        with suppress(DockerException, OSError):
            self.client.api.remove_container(container, v=True, force=True)
        with suppress(DockerException, OSError):
            self.client.api.wait(container, timeout=API_SECONDS, condition="removed")
