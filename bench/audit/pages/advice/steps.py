"""A step of the advice, and the code that steps share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.audit.pages.rendering import render
from bench.audit.request import AuditRequest
from bench.audit.spelling import as_a_call, as_a_command


@dataclass(frozen=True)
class Step:
    """One thing to do. The `title` is a short sentence, and `code` can be copied and run."""

    title: str
    text: str
    code: str


def audit_code(request: AuditRequest) -> str:
    """Return the request as a command or, if it holds objects, as a call."""
    return as_a_command(request) or as_a_call(request)


def recipe(name: str, request: AuditRequest, **values: Any) -> str:
    """Return one of the programs in templates/recipes, made to read the request's files."""
    files = str(request.train_data or "photos/train")
    if Path(files).is_file() and not files.endswith(".npz"):  # an archive or a table
        files = "THE_FILES_IN_A_FOLDER_FOR_EACH_CLASS"
    literal = json.dumps(files, ensure_ascii=False)
    return render(f"recipes/{name}.txt", files=literal, arrays=files.endswith(".npz"), **values)


def same_source(request: AuditRequest) -> Step:
    return Step(
        "Draw the controls from the training files' own collection.",
        "Yours differ in source, which blurs the measure. This sets 30% of the files aside "
        "at random. Train on the rest, and audit with the two parts.",
        recipe("random_split", request),
    )
