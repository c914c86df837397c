"""The verdict at the start of a makeup model's report."""

from lightning_modules.evaluation.evaluator import share_gained
from lightning_modules.evaluation.reporting.report import Report

MIN_GOOD_OVERALL = 0.5
MIN_PARTIAL_OVERALL = 0.1
MAX_CLEAN_SEAMS = 3  # in ΔE
MIN_VISIBLE_SEAMS = 5
MIN_VISIBLE_TEETH_CHANGE = 5
REGION_PHRASES = {"lips": "on the lips", "shadow": "around the eyes", "skin": "on the skin"}


def format_makeup_summary(report: Report) -> list[str]:
    """Return the verdict, then how much of each region's color is transferred, and any visible artifacts."""
    overall = report.scores.get("overall")
    seams = report.scores.get("seams")
    has_visible_seams = seams is not None and seams.value >= MIN_VISIBLE_SEAMS
    sentences = []
    if overall:
        sentences.append(_format_verdict(overall.value, has_visible_seams))
    gains = [
        f"{max(0, share_gained(report.scores[region], best=0.0)):.0%} {phrase}"
        for region, phrase in REGION_PHRASES.items()
        if region in report.scores
    ]
    if gains:
        sentences.append(f"It closes the color gap to the reference by {', '.join(gains)}.")
    if has_visible_seams:
        sentences.append("Expect visible patches on the skin.")
    elif seams:
        sentences.append(f"Expect {'no' if seams.value <= MAX_CLEAN_SEAMS else 'at most faint'} patches on the skin.")
    teeth = report.scores.get("teeth")
    if teeth and teeth.value >= MIN_VISIBLE_TEETH_CHANGE:
        sentences.append("It also tints the teeth.")
    return sentences


def _format_verdict(overall: float, has_visible_seams: bool) -> str:
    if overall < MIN_PARTIAL_OVERALL:
        return "The model does not transfer the reference's makeup."
    if overall < MIN_GOOD_OVERALL or has_visible_seams:
        return "The model transfers makeup only in part."
    return "The model transfers makeup well."
