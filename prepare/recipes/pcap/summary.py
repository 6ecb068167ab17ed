"""Puts a run's counts into words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from prepare.cache.manifest import Manifest, examples_text
from prepare.messages import count_text, some_of_them
from prepare.recipes.classes import renumbered_beside
from prepare.recipes.pcap.settings import Settings

Counts = Mapping[str, Mapping[str, int]]

CUT_SHORT = "cut_short"
UNMASKED, UNMASKED_TUNNELS = "unmasked", "unmasked_in_tunnels"
JOINED, HIDDEN_LABEL = "joined_across_captures", "with_a_label_left_out"

_LINES_SHOWN = 15  # Of labels, and of rules.


def _first_few(lines: Sequence[str], noun: str) -> Iterator[str]:
    yield from lines[:_LINES_SHOWN]
    if len(lines) > _LINES_SHOWN:
        more = count_text(len(lines) - _LINES_SHOWN, f"more {noun}")
        yield f"... and {more}, which `dsprep inspect` lists."


def _reasons(counts: Counts) -> str:
    reasons = counts["left_out_by_reason"].items()
    return ", ".join(f"{reason.replace('_', ' ')}: {count:,}" for reason, count in reasons)


def lines(manifests: Sequence[Manifest]) -> Iterator[str]:
    counts, fragments = manifests[0]["counts"], Counter[str]()
    for manifest in manifests:
        fragments.update(manifest["counts"]["fragments_by_label"])
    packets = counts["packets"]
    yield (
        f"Packets: {packets['read']:,} read, {packets['used']:,} used, {packets['left_out']:,} "
        f"left out{f' ({_reasons(counts)})' if packets['left_out'] else ''}"
    )
    if "flows" in counts:
        yield f"Flows: {counts['flows']['found']:,}"
    settings = manifests[0]["settings"]
    if settings["holdout"] and settings["mode"] == "byte":
        yield "In byte mode a split is a stretch of the captures, so a flow may lie in several."
    if settings["labels"] == "normal":
        yield "No labels were given, so everything is marked normal (-1)."
        return
    labels = [
        f"Label {label}: {count_text(read, 'packet')} read, "
        f"{counts['left_out_by_label'].get(label, 0):,} left out, "
        f"{count_text(fragments[label], 'fragment')}"
        for label, read in counts["read_by_label"].items()
    ]
    yield from _first_few(labels, "label")
    rules = [
        f"Rule on {rule}: {count_text(matches, 'packet')} matched"
        for rule, matches in counts.get("rule_matches", {}).items()
    ]
    yield from _first_few(rules, "rule")


def _flow_warnings(settings: Settings, counts: Mapping[str, int]) -> Iterator[str]:
    if joined := counts.get(JOINED):
        yield (
            f"{count_text(joined, 'flow')} joined packets of captures that do not continue each "
            "other in time, and may only share addresses and ports. Pass --flow-timeout, or "
            "convert such captures apart."
        )
    if hidden := counts.get(HIDDEN_LABEL):
        where = "outside the stored bytes" if settings.mode == "session" else "in the dropped tail"
        yield (
            f"In {count_text(hidden, settings.mode)}, the highest label is only on packets "
            f"{where}, so an attack that starts late is labelled as what came before it. Pass "
            "another --chunk or a --flow-timeout, or --mode packet."
        )


def _losses(settings: Settings, counts: Counts) -> Iterator[str]:
    for label, lost in counts["left_out_by_label"].items():
        read = counts["read_by_label"][label]
        loss = f"Label {label} lost {lost:,} of its {count_text(read, 'packet')}."
        if settings.mode == "flow" and 2 * lost > read:
            yield (
                f"{loss} Flow mode drops flows shorter than a fragment, such as a port scan's; "
                "--mode session keeps them."
            )
        elif lost == read:
            yield f"{loss} --mode packet with --layer link keeps every packet."


def _numbered_names(manifest: Manifest) -> Sequence[str]:
    """Without the last name under --rules, which stands for -1."""
    names = manifest["class_names"]
    return names[:-1] if manifest["settings"].get("labels") == "rules" else names


def warnings(settings: Settings, manifest: Manifest, path: Path) -> Iterator[str]:
    counts = manifest["counts"]
    if note := manifest["notes"].get(CUT_SHORT):
        yield (
            f"{examples_text(note)}: cut short in the middle of a record, as by a "
            "stopped recorder. The whole packets before it were kept."
        )
    if unmasked := counts["packets"].get(UNMASKED):
        yield f"--mask changed nothing in {count_text(unmasked, 'packet')} of an unknown link type."
    if unmasked := counts["packets"].get(UNMASKED_TUNNELS):
        yield (
            f"{count_text(unmasked, 'packet')} may hold a kind of tunnel that --mask cannot "
            "follow, such as L2TP or PPTP. The addresses and ports inside those are kept."
        )
    if idle := [rule for rule, matches in counts.get("rule_matches", {}).items() if not matches]:
        yield (
            f"No packet matched the rules on {some_of_them(idle)}. "
            "Check the times' offsets, the hosts, and the rows above them."
        )
    yield from _flow_warnings(settings, counts.get("flows", {}))
    yield from _first_few(list(_losses(settings, counts)), "label")
    absent = [name for name in counts["read_by_label"] if name not in counts["fragments_by_label"]]
    if settings.holdout and absent:
        names = some_of_them(absent) if manifest["class_names"] else f"label {some_of_them(absent)}"
        hint = (
            " In byte mode a split is one stretch of the captures."
            if settings.mode == "byte"
            else ""
        )
        yield f"The {manifest['split']} split has nothing of {names}.{hint}"
    yield from renumbered_beside(manifest, path, names_of=_numbered_names)


def why_no_fragments(settings: Settings, counts: Counts, written: Mapping[str, int]) -> str:
    read = counts["packets"]["read"]
    if not read:
        return "No fragments: the captures hold no packets."
    if written:
        empty = next(split for split in settings.splits if split not in written)
        units = "fragments" if settings.mode == "byte" else "flows"
        return (
            f"No fragments for the {empty} split: there are too few {units} to share out "
            f"({count_text(sum(written.values()), 'fragment')} in all). Add captures, or hold out "
            "fewer splits."
        )
    if "incomplete_tail" not in counts["left_out_by_reason"]:
        remedy = "--mode byte or packet with --layer link uses any packet."
    elif settings.mode == "flow":
        remedy = f"No flow fills {settings.chunk} bytes: pass a smaller --chunk, or --mode session."
    else:
        remedy = (
            f"They do not fill {settings.chunk} bytes: pass a smaller --chunk, or --mode packet."
        )
    packets = count_text(read, "packet")
    return f"No fragments: of {packets}, none was used ({_reasons(counts)}). {remedy}"
