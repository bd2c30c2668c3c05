"""Resolve an OpenAPI operation's base URL and credentials."""

import os
import re
from typing import Any, Literal
from urllib.parse import urljoin, urlsplit

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.executors.environment import VARIABLE_PATTERN
from reachlab.sources.formats.documents import Document
from reachlab.sources.services.openapi_references import ReferenceResolver
from reachlab.sources.services.options import ServiceOptions

_OPTIONS_BY_LOCATION = {"header": "headers", "query": "query", "cookie": "cookies"}


class OpenApiOptions(ServiceOptions):
    """The user's options for loading an OpenAPI document."""

    base_url: str | None = None
    credentials: dict[str, str] | str = {}  # noqa: RUF012
    """For each security scheme, the environment variable that contains its credential."""
    headers: dict[str, str] = {}  # noqa: RUF012
    query: dict[str, str] = {}  # noqa: RUF012
    slashes: Literal["refuse", "encode", "keep"] = "refuse"
    redirects: Literal["same_origin", "anywhere"] = "same_origin"


def escape_variables(text: str) -> str:
    """Escape `${` in a URL part from a document, so that it cannot expand environment variables."""
    return text.replace("${", "%24{")


class AccessResolver:
    """Resolves base URLs and credentials. Only `api`, never the document, may name environment variables."""

    def __init__(self, document: Document, references: ReferenceResolver, api: OpenApiOptions) -> None:
        self._document, self._references, self._api = document, references, api
        components = document.value.get("components")
        schemes = components.get("securitySchemes") if isinstance(components, dict) else None
        self._schemes: dict[str, Any] = schemes if isinstance(schemes, dict) else {}
        variables = api.credentials
        if isinstance(variables, str):
            if len(self._schemes) != 1:
                names = ", ".join(map(repr, self._schemes)) or "It has none, so use `headers`"
                raise InputError(f"{document.name}: give credentials by the name of each scheme. {names}.")
            variables = dict.fromkeys(self._schemes, variables)
        self._credentials = {
            name: self._resolve_credential(name, variable) for name, variable in variables.items()
        }
        if api.base_url is not None and not re.fullmatch(r"(https?://|\$\{)[^?#]+", api.base_url, re.I):
            raise InputError(
                f"{document.name}: base_url should be like https://host/v1, with no query, or ${{VARIABLE}}."
            )

    def resolve_base_url(self, *owners: dict[str, Any]) -> str:
        """Return `api.base_url`, or the first server of `owners` or the document, or `""` if unusable."""
        if self._api.base_url:
            return self._api.base_url.rstrip("/")
        servers: Any = next(
            (owner["servers"] for owner in (*owners, self._document.value) if owner.get("servers")), []
        )
        server = self._references.resolve_mapping(servers[0], "a server") if servers else {}
        url = str(server.get("url", "/"))
        for name, variable in (server.get("variables") or {}).items():
            url = url.replace(f"{{{name}}}", str(variable.get("default", "{}")))
        if self._document.is_remote:
            # Require the same origin, or an untrusted document could send calls and credentials to any host.
            url = urljoin(self._document.name, url)
            if urlsplit(url)[:2] != urlsplit(self._document.name)[:2]:
                return ""
        return url.rstrip("/") if re.fullmatch(r"https?://[^{}?#]+", url, re.I) else ""

    def build_executor_options(self, operation: dict[str, Any]) -> dict[str, Any]:
        """Return the executor options for the user's headers and the credentials of `operation`."""
        api = self._api
        options: dict[str, Any] = {"headers": dict(api.headers), "query": dict(api.query), "cookies": {}}
        requirements = [
            requirement
            for requirement in operation.get("security", self._document.value.get("security")) or []
            if requirement
        ]
        requirement = next(
            (
                requirement
                for requirement in requirements
                if all(name in self._credentials for name in requirement)
            ),
            None,
        )
        if requirement is None and requirements and not api.headers and not api.query:
            options["lacks"] = [name for name in requirements[0] if name not in self._credentials]
        # Many documents define a security scheme without a `security` requirement.
        is_unspecified = "security" not in operation and "security" not in self._document.value
        for name in requirement or (self._credentials if is_unspecified and len(self._schemes) == 1 else ()):
            option, key, text = self._credentials[name]
            options[option] = options[option] | {key: text} if key else text
        return options | api.model_dump(include={"slashes", "redirects"}, exclude_defaults=True)

    def _resolve_credential(self, name: str, variable: str) -> tuple[str, str, str]:
        """Return the executor option, the key in that option and the value template for scheme `name`."""
        location = f"{self._document.name}: credentials"
        if name not in self._schemes:
            raise InputError(f"{location}: {format_unknown_name('security scheme', name, self._schemes)}")
        if variable in os.environ or re.fullmatch(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]+)*", variable):
            variable = f"${{{variable}}}"
        elif not VARIABLE_PATTERN.search(variable):
            raise InputError(
                f"{location}: for {name!r}, give the name of an environment variable, not the secret."
            )
        scheme = self._references.resolve_mapping(self._schemes[name], f"{location}: the scheme {name!r}")
        match scheme.get("type"), str(scheme.get("scheme", "")).lower():
            case "apiKey", _ if scheme.get("in") in _OPTIONS_BY_LOCATION and scheme.get("name"):
                return _OPTIONS_BY_LOCATION[scheme["in"]], str(scheme["name"]), variable
            case "http", "basic":
                return "basic_auth", "", variable
            case ("http", "bearer") | ("oauth2" | "openIdConnect", _):
                return "headers", "Authorization", f"Bearer {variable}"
        raise InputError(f"{location}: {name!r} is not an API key, basic or bearer scheme. Use `headers`.")
