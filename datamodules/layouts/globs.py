"""Glob patterns, whose placeholders {class}, {domain} and {split} capture an image's label and split."""

import re
from collections.abc import Sequence

from datamodules.layouts.context import DetectionContext
from datamodules.layouts.directories import LabeledFile, create_labeled_manifest
from datamodules.layouts.split_files import PredefinedSplits
from datamodules.layouts.tree import Directory
from datamodules.manifests.file_index import normalize_unicode
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.split_names import parse_split_name
from datamodules.utils.errors import DataError, OptionError

SPLIT_WORDS = "training|trainval|train|validation|valid|val|dev|eval|testing|test|holdout"
TOKEN_PATTERN = re.compile(r"(\*\*/|\*\*|\*|\?|\{[^{}]*\}|\[[^\]]+\])")
TOKEN_REGEXES = {
    "**/": "(?:.*/)?",
    "**": ".*",
    "*": "[^/]*",
    "?": "[^/]",
    "{split}": f"(?P<split>(?i:(?>{SPLIT_WORDS})))",
    "{class}": "(?P<label>[^/]+)",
    "{domain}": "(?P<label>[^/]+)",
}


def to_pattern_list(patterns: str | Sequence[str] | None) -> list[str]:
    """Convert the value of an option that takes one pattern or several."""
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def compile_globs(patterns: Sequence[str]) -> re.Pattern[str]:
    """Return a regex for the relative paths that match one of `patterns`. A final slash means all in that directory.

    Raises:
        OptionError: If a pattern is absolute, or has an unknown or repeated placeholder.
    """
    alternatives = []
    for pattern in patterns:
        if pattern.startswith(("/", "../", "~/")):
            raise OptionError(f"The pattern {pattern} must be relative to data.root, and stay inside it.")
        tokens = TOKEN_PATTERN.split(
            normalize_unicode(pattern).removeprefix("./") + ("**" if pattern.endswith("/") else "")
        )
        alternatives.append("".join(_translate_token(token, pattern) for token in tokens))
    try:
        return re.compile("|".join(alternatives), re.DOTALL)
    except re.error as error:
        raise OptionError(f"The pattern {', '.join(patterns)} repeats a placeholder, or is invalid.") from error


def _translate_token(token: str, pattern: str) -> str:
    if token in TOKEN_REGEXES or not TOKEN_PATTERN.fullmatch(token):
        return TOKEN_REGEXES.get(token, re.escape(token))
    if token.startswith("["):
        return "[" + re.sub("^!", "^/", re.escape(token[1:-1]).replace(r"\-", "-")) + "]"
    if "," not in token:
        raise OptionError(
            f"The pattern {pattern} has {token}. The placeholders are {{class}}, {{domain}} and {{split}}."
        )
    return f"(?:{'|'.join(map(re.escape, token[1:-1].split(',')))})"


def read_globs(patterns: Sequence[tuple[str, str]], root: Directory, context: DetectionContext) -> Manifest:
    """List the images that match. Without {split}, directories such as test/ and lists such as test.txt give it.

    Args:
        patterns: Each pattern with the label of its images, or with "" if a placeholder captures the label.
        root: The data root.
        context: Records what is used.

    Raises:
        DataError: If a pattern gives no label or matches no image, or an image gets two labels.
    """
    paths = root.list_images()
    labels: dict[str, str] = {}
    captured_splits: dict[str, str] = {}
    for pattern, fixed_label in patterns:
        regex = compile_globs([pattern])
        if ("label" in regex.groupindex) == bool(fixed_label):
            requirement = "must not have" if fixed_label else "needs"
            raise OptionError(f"The pattern {pattern} {requirement} {{class}} or {{domain}}, which captures the label.")
        matches = {path: match for path in paths if (match := regex.fullmatch(normalize_unicode(path)))}
        if not matches:
            example = f"One is {paths[len(paths) // 2]}." if paths else "It has none."
            raise DataError(f"The pattern {pattern} matches no image in {root.path}. {example}")
        for path, match in matches.items():
            label = fixed_label or match["label"]
            if labels.setdefault(path, label) != label:
                raise DataError(f"{path} matches patterns for both {labels[path]} and {label}. Narrow one of them.")
            if "split" in regex.groupindex:
                captured_splits[path] = parse_split_name(match["split"].lower()).split

    splits = PredefinedSplits(root, paths, context)
    splits.split_names = [
        captured_splits.get(path, split) for path, split in zip(paths, splits.split_names, strict=True)
    ]
    indices = [index for index, path in enumerate(paths) if path in labels]
    splits.read_split_files(root, indices)
    context.explained_directories.update(root.iter_directories())
    files = [LabeledFile(splits.split_names[index] or "train", labels[paths[index]], paths[index]) for index in indices]
    return create_labeled_manifest(root, files, context)


def suggest_globs(root: Directory, placeholder: str) -> dict[str, list[str]]:
    """Return a pattern for each directory level that could be the label, with the labels that it would give."""
    paths = [node.prefix + node.images[0] for node in root.iter_directories() if node.images]
    patterns: dict[str, None] = {}
    for path in {path.count("/"): path for path in paths}.values():  # one example for each depth
        names = path.split("/")[:-1]
        split_word = re.compile(f"(?i:{SPLIT_WORDS})")
        split_level = next((level for level, name in enumerate(names) if parse_split_name(name).split), None)
        templates = ["*"] * len(names)
        if split_level is not None:
            templates[split_level] = "{split}".join(part and "*" for part in split_word.split(names[split_level], 1))
        for level, template in enumerate(templates):
            if "*" in template:
                labeled = [*templates[:level], template.replace("*", placeholder, 1), *templates[level + 1 :]]
                patterns["/".join([*labeled, "*"])] = None
    suggestions = {}
    for pattern in patterns:
        labels = sorted({match["label"] for match in map(compile_globs([pattern]).fullmatch, paths) if match})
        if len(labels) > 1:
            suggestions[pattern] = labels
    return suggestions
