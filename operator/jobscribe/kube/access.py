"""The CLI's way into a cluster: kubectl's configuration, plain JSON requests, and helpful errors."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3
import yaml
from kubernetes.client.configuration import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.incluster_config import load_incluster_config
from kubernetes.config.kube_config import KubeConfigMerger, load_kube_config

from jobscribe.api.objects import Object
from jobscribe.errors import UserError
from jobscribe.kube.faults import Refused, Unreachable

_TIMEOUT = urllib3.Timeout(connect=10, read=30)
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_NO_CLUSTER_FIX = (
    "Name one with --kubeconfig or KUBECONFIG. For runs on this machine, add --local or --dir DIR."
)


@dataclass(frozen=True)
class ClusterChoice:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None


class Access:
    def __init__(self, choice: ClusterChoice) -> None:
        self.configuration = Configuration()
        self.namespace = _load(choice, self.configuration)
        if choice.namespace:
            self.namespace = choice.namespace
        self.configuration.retries = 0
        self._pool = RESTClientObject(self.configuration).pool_manager

    @property
    def host(self) -> str:
        return str(self.configuration.host).rstrip("/")

    def credentials(self) -> dict[str, str]:
        """Asked for each request, since a token may expire while a job runs."""
        settings: dict[str, Any] = dict(self.configuration.auth_settings())
        return {item["key"]: item["value"] for item in settings.values() if item["value"]}

    def find(self, path: str) -> Object | None:
        try:
            return self.request("GET", path)
        except Refused as error:
            if error.status == 404:
                return None
            raise

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        *,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        try:
            response = self._pool.request(
                method,
                f"{self.host}{path}?{urlencode(query or {})}",
                body=None if body is None else json.dumps(body, default=str),
                headers={"Accept": "application/json", "Content-Type": content_type, **self.credentials()},
                timeout=_TIMEOUT,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self.unreachable(error) from None
        if response.status >= 300:
            raise self.refusal(response.status, response.data)
        try:
            answer: Object = json.loads(response.data)
        except ValueError:
            raise self.unreachable("its answer is not that of a Kubernetes API server") from None
        return answer

    def stream(self, path: str, *, query: dict[str, str]) -> Iterator[bytes]:
        """An answer as it comes, however long it is quiet. A broken connection just ends it."""
        try:
            response = self._pool.request(
                "GET",
                f"{self.host}{path}?{urlencode(query)}",
                headers=self.credentials(),
                timeout=urllib3.Timeout(connect=_TIMEOUT.connect_timeout, read=None),
                preload_content=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self.unreachable(error) from None
        with closing(response), suppress(urllib3.exceptions.HTTPError):
            if response.status >= 300:
                raise self.refusal(response.status, response.read())
            yield from response.stream()

    def unreachable(self, why: object) -> Unreachable:
        while isinstance(why, Exception) and (inner := getattr(why, "reason", None) or why.__cause__):
            why = inner
        return Unreachable(
            f"Cannot reach the cluster at {self.host}: {getattr(why, 'strerror', None) or why}.",
            fix="Check that `kubectl get pods` works with the same kubeconfig and context.",
        )

    def refusal(self, status: int, body: bytes) -> UserError:
        try:
            message = str(json.loads(body)["message"])
        except (ValueError, KeyError, TypeError):
            message = body.decode(errors="replace").strip()[:300] or f"HTTP status {status}"
        message = message.rstrip(".")
        if status == 401:
            return Refused(
                status,
                f"The cluster at {self.host} does not accept your credentials.",
                fix="Log in again, or choose another context with --context.",
            )
        if status == 403 and " cannot " in message:
            return Refused(
                status,
                f"You lack a right: {message}.",
                fix="Choose your own namespace with -n, or ask an administrator for the edit role: "
                f"kubectl -n {self.namespace} create rolebinding NAME --clusterrole=edit --user=YOU",
            )
        if status == 429 or status >= 500:
            return Unreachable(f"The cluster cannot answer just now: {message}.", fix="Try again.")
        return Refused(status, f"The cluster refused: {message}.")


class _Complaints(logging.Handler):
    """The client only logs it when a credential plugin fails, and then goes on as nobody."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _load(choice: ClusterChoice, configuration: Configuration) -> str:
    """Fills in the configuration, and gives the namespace that goes with it."""
    where = choice.kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    if not any(os.path.exists(os.path.expanduser(path)) for path in where.split(os.pathsep)):
        if choice.kubeconfig or choice.context or not _POD_NAMESPACE.exists():
            raise UserError(f"There is no kubeconfig at {where}.", fix=_NO_CLUSTER_FIX)
        try:
            load_incluster_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
        except ConfigException as error:
            raise UserError(f"This pod cannot reach its cluster: {error}", fix=_NO_CLUSTER_FIX) from None
        return _POD_NAMESPACE.read_text().strip()
    complaints = _Complaints()
    logging.getLogger().addHandler(complaints)
    try:
        context = _context(where, choice.context)
        load_kube_config(  # type: ignore[no-untyped-call]
            where, context["name"], client_configuration=configuration, persist_config=False
        )
    except (
        ConfigException,
        yaml.YAMLError,
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
    ) as error:
        raise UserError(
            f"The kubeconfig {where} cannot be used: {' '.join(str(error).split()).rstrip('.')}.",
            fix="Check it with `kubectl config view`.",
        ) from None
    finally:
        logging.getLogger().removeHandler(complaints)
    if complaints.messages:
        raise UserError(
            f"Cannot get credentials for context {context['name']}: {complaints.messages[0].strip()}.",
            fix="Log in again, and check that `kubectl get pods` works.",
        )
    return str(context["context"].get("namespace") or "default")


def _context(where: str, name: str | None) -> Object:
    merged = KubeConfigMerger(where).config  # type: ignore[no-untyped-call]
    fields = merged.value if merged else {}
    contexts = {
        item["name"]: item for item in (getattr(node, "value", node) for node in fields.get("contexts") or [])
    }
    name = name or fields.get("current-context")
    if name not in contexts:
        raise UserError(
            f"The kubeconfig {where} has no {f'context {name}' if name else 'current context'}.",
            fix=f"Choose one with --context: {', '.join(contexts)}." if contexts else _NO_CLUSTER_FIX,
        )
    found: Object = contexts[name]
    return found
