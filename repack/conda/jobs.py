"""Sending a job to py-rattler, with the site's addresses and logins. It stores no secret."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from repack.base.errors import FetchFailed, RepackError, UsageError, hint_for
from repack.base.progress import Advance
from repack.conda.condarc import Addresses, Condarc, read_condarc
from repack.conda.index_cache import discard_shards, forget_logins
from repack.conda.overlaps import FOLDER_OVER_FILE
from repack.conda.solver_process import SolverProcess
from repack.conda.stored_logins import has_secrets, public_address, with_stored_logins

Job = dict[str, Any]
"""The input of one of the actions in rattler_child.py."""


def run_job(
    process: SolverProcess, job: Job, groups: Sequence[Sequence[str]], advance: Advance | None
) -> Any:
    """Return the job's result, or raise its failure. `groups` are the channels, best first."""
    condarc = read_condarc()
    job, addresses = _with_addresses(job, groups, condarc)
    if (bundle := condarc.own_bundle) and not Path(bundle).exists():
        raise RepackError(
            f"`ssl_verify` in .condarc names {bundle}, which does not exist",
            hint="Give true, false, or the path of your site's certificates",
        )
    reply = _ask(process, job, condarc, addresses, advance)
    # A failed download names its address. A damaged shard of an index names nothing.
    is_unexplained = reply.get("kind") == "GatewayError" and "://" not in reply["error"]
    if is_unexplained and not job["offline"] and discard_shards(Path(job["cache"])):
        reply = _ask(process, job, condarc, addresses, advance)
    if "error" in reply:
        raise _explained(job, reply["kind"], reply["error"])
    return reply["result"]


def _with_addresses(
    job: Job, groups: Sequence[Sequence[str]], condarc: Condarc
) -> tuple[Job, dict[str, Addresses]]:
    """Return the job with each channel's public address, and the real addresses by that one."""
    addresses: dict[str, Addresses] = {}

    def locate(channels: Iterable[str]) -> list[str]:
        members = list(chain.from_iterable(map(condarc.locate, channels)))
        addresses.update((public_address(urls[0]), urls) for urls in members)
        return [public_address(urls[0]) for urls in members]

    def public_entry(entry: Mapping[str, Any]) -> dict[str, Any]:
        channel = entry["url"].rsplit("/", 2)[0]
        if has_secrets(channel) or channel not in addresses:
            addresses[public_address(channel)] = (channel,)
        places = {key: public_address(entry[key]) for key in ("url", "channel") if entry.get(key)}
        return {**entry, **places}

    located = {
        # A member of a group may be absent, such as a sub-channel that only the other has.
        "optional": locate(channel for group in groups if len(group) > 1 for channel in group),
        "channels": list(map(locate, groups)),
        "named": {label: locate(group) for label, group in job.get("named", {}).items()},
        "cached": list(map(public_entry, job.get("cached", ()))),
        "fresh": list(map(public_entry, job.get("fresh", ()))),
        "verify": condarc.verifies,
    }
    return job | located, addresses


def _ask(
    process: SolverProcess,
    job: Job,
    condarc: Condarc,
    addresses: Mapping[str, Addresses],
    advance: Advance | None,
) -> Any:
    """Return the reply. Requests that need a secret or a certificate go through the relay."""
    addresses, bearers = with_stored_logins(addresses, condarc)
    urls = [url for each in addresses.values() for url in each]
    needs_login = bool(bearers) or any(map(has_secrets, urls))
    if job["offline"] or not (needs_login or condarc.client_ssl_cert):
        mirrors = {channel: each for channel, each in addresses.items() if len(each) > 1}
        return process.ask(job | {"mirrors": mirrors}, condarc.variables(urls), advance)

    from repack.conda.relay import relaying  # Slow to import, and rarely needed.

    if needs_login:
        forget_logins(Path(job["cache"]))
    with relaying(condarc, bearers) as relay:
        table = relay.mirrors(addresses)
        mirrors = {channel: tuple(each) for channel, each in table.items() if each != [channel]}
        variables = condarc.variables(url for url in urls if not relay.is_needed(url))
        direct = variables.get("no_proxy") or variables.get("NO_PROXY")
        direct = ",".join(filter(None, (direct, "127.0.0.1")))
        variables |= {"no_proxy": direct, "NO_PROXY": direct}
        reply = process.ask(job | {"mirrors": mirrors}, variables, advance)
    if "error" not in reply:
        return reply
    if relay.failures and condarc.client_ssl_cert:
        raise RepackError(
            "a conda channel could not be reached with the `client_ssl_cert` of .condarc",
            relay.failures[:1],
            hint="Check the network, `ssl_verify`, and that the server accepts the certificate",
        )
    return reply | {"error": next(iter(relay.failures), relay.real_addresses(reply["error"]))}


def _explained(job: Job, kind: str, text: str) -> RepackError:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if kind in ("InvalidMatchSpecError", "PackageNameMatcherParseError"):
        return UsageError("a conda spec is not valid", lines, hint="Write it like `numpy>=2`")
    hint = "Check the network, the proxy and `--channel`, and run the command again"
    if job["offline"]:
        hint = "Run the command once without `--offline`, to fill the cache"
    if "failed to link" in text and re.search("Not a directory|Is a directory|File exists", text):
        hint = FOLDER_OVER_FILE  # py-rattler links side by side, so it may meet the clash itself.
    hint = hint_for(text) or hint
    if job["action"] in ("install", "download"):
        return FetchFailed(f"the packages could not be {job['action']}ed", lines, hint=hint)
    return FetchFailed("a conda channel could not be read", lines, hint=hint)
