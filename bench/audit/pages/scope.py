"""What a verdict speaks of: the files that were given, the weights that were read, and the base.

Of the user's own text it quotes only the names of the model and of its base.
"""

from bench.audit.result import AuditResult


def _of_files(result: AuditResult) -> str:
    if result.files is None:
        return "Files: none was read, so no training file was tested."
    text = f"Files: the {result.files} training files that were read, against {result.controls}"
    text += " unseen images."
    if result.unread_files:
        text += f" {result.unread_files} more could not be read."
    return f"{text} Anything else that the model was trained on was not tested."


def _of_weights(result: AuditResult) -> str:
    digest = str(result.weights_sha256)[:12]
    text = f"Weights: {result.model}, whose SHA-256 begins {digest}."
    if result.unread_change:
        text += f" No score read {result.unread_change:.2%} of the weights that training changed."
    elif result.unread_change == 0:
        text += " The test of membership read all that training changed."
    return f"{text} No other copy was tested."


def _of_base(result: AuditResult) -> str:
    if result.exposure_auc is not None and not result.start:
        return (
            "Base: none was named, and no initial weights were found. Whoever knows where training "
            "began can usually tell far more than this audit could."
        )
    if not result.fine_tuned:
        return "Base: none was named."
    name = result.base or "a module that the caller gave"
    return (
        f"Base: {name}. The audit looked for what fine-tuning added to it. The base itself was not "
        "audited, so if it was trained on private files, those may leak from these weights too."
    )


def scope(result: AuditResult) -> list[str]:
    """Return a sentence or two on each of the files, the weights and the base."""
    return [_of_files(result), _of_weights(result), _of_base(result)]
