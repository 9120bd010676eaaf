"""The boards as Markdown and as CSV."""

from collections.abc import Sequence

from hand_bench.io import markdown
from hand_bench.runtime.terminal import format_percent
from leaderboard.pages import formatting
from leaderboard.pages.formatting import NOT_STATED, format_amount
from leaderboard.pages.published import compare_with_papers, load_papers
from leaderboard.ranking.boards import Board, Row
from leaderboard.report.columns import make_record
from leaderboard.report.formats import format_csv, format_markdown

GENERATED = "<!-- Written by `hand-bench leaderboard table`. Edit the entries, not this file. -->"
CSV_KEY = {
    "board": "The board. Only rows with the same board and in_domain rank together.",
    "dataset": "The dataset's name in hand-bench.",
    "frames": "Whether the dataset is photographs, rendered or someone's own data.",
    "schema": "The set of classes.",
    "samples": "The number of frames that were scored.",
    "partial": "Whether those are only a part of the test split.",
    "digest": "The SHA-256 of the frames' ids and ground-truth masks.",
    "budget": "The number of training samples, on the equal-budget track.",
    "in_domain": "Whether the model trained on this dataset. Empty if that was not stated.",
    "rank": "The model's rank. Empty for one pass of a model that is ranked by its two passes.",
    "name": "The entry's name.",
    "refine": "Whether hand-bench ran a second pass over a crop of each hand.",
    "status": "Reproduced by the maintainers, or self-reported.",
    "miou": "The mean intersection over union on full masks. Empty on a board of points.",
    "miou_low": "The lower end of its 95% interval.",
    "miou_high": "The upper end of its 95% interval.",
    "point_score": "The mean intersection over union at labelled points. Empty on a board of masks.",
    "point_score_low": "The lower end of its 95% interval.",
    "point_score_high": "The upper end of its 95% interval.",
    "tied_with": "The ranks that a paired bootstrap cannot tell from this one, between spaces.",
    "hand_miou": "The mIoU of the hand classes alone. Empty on a board of points.",
    "boundary_iou": "The mean Boundary IoU of the hand classes. Empty if it was not measured.",
    "mean_accuracy": "The mean over classes of the fraction of their pixels or points that are right.",
    "pixel_accuracy": "The fraction of all pixels or points that are right.",
    "params": "The number of parameters.",
    "gflops": "The billions of multiply-adds that one scored prediction cost. The site shows this figure.",
    "gflops_480x640": "The same for one pass of the network at 480x640, as papers report it.",
    "training_data": "What the model was trained on.",
    "compute": "What training cost.",
    "authors": "The authors, between commas.",
    "links": "Links to the paper, code or weights, between spaces.",
}


def format_boards_as_markdown(boards: Sequence[Board]) -> str:
    glossary = "\n".join(f"- **{term}.** {text}" for term, text in formatting.GLOSSARY.items())
    blocks, text_columns = (
        [GENERATED, "# Leaderboard", glossary],
        ("Model", "Status", "Training data", "Compute"),
    )
    for board in boards:
        heading = f"## {markdown.escape_text(board.title)} ({formatting.get_frame_kind(board)})"
        blocks += [heading, formatting.describe_dataset(board)]
        blocks += map(markdown.escape_text, formatting.generate_notes(board))
        for section in board.sections:
            cells = [_format_cells(row) for row in section.rows]
            blocks += [f"### {section.title}", format_markdown(cells, text_columns)]
        if drops := [_format_drop_cells(row) for row in board.settings if row.entry.drops]:
            blocks += [
                "### Drop under corruption",
                formatting.DROPS_NOTE,
                format_markdown(drops, text_columns),
            ]
    comparisons = [
        (
            each.dataset,
            f"{each.miou} ({each.method})",
            f"{format_percent(each.row.score.miou)} ({each.row.name})" if each.row else "-",
            " ".join(each.differences),
        )
        for each in compare_with_papers(boards)
    ]
    headers = ["Dataset", "The paper's mIoU", "Our best mIoU", "How the protocols differ"]
    blocks += [
        "## As published",
        "These are the papers' own figures. They were not measured here and are not ranked.",
        markdown.format_table(headers, comparisons),
    ]
    for paper in load_papers():
        caveats = "\n".join(f"- {caveat}" for caveat in paper["caveats"])
        blocks += [f"### [{paper['title']}]({paper['link']})", paper["source"], caveats]
        for table in paper["tables"]:
            body = markdown.format_table(table["columns"], table["rows"], range(1, len(table["columns"])))
            blocks += [f"**{table['caption']}**", body]
    return "\n\n".join(blocks) + "\n"


def format_boards_as_csv(boards: Sequence[Board]) -> str:
    """Return one line for each entry, without the papers' figures. Scores are fractions."""
    return format_csv([_make_record(board, row) for board in boards for row in board.settings], list(CSV_KEY))


def _format_cells(row: Row) -> dict[str, str | None]:
    entry, result, one_pass = row.entry, row.entry.result, row.one_pass
    return {
        "Rank": str(row.rank),
        "Model": row.name,
        formatting.format_metric(result): format_percent(row.score.miou),
        "95% interval": formatting.format_interval(row.score),
        "Tied with": formatting.format_ranks(row.tied_with),
        "Hand mIoU": None if result.at_points else format_percent(result.hand_miou),
        "GFLOPs": format_amount(entry.spent_gflops),
        f"One-pass {result.metric}": format_percent(one_pass.score.miou) if one_pass else None,
        "One-pass GFLOPs": format_amount(one_pass.entry.spent_gflops) if one_pass else None,
        "Params (M)": format_amount(result.params, 1e6),
        "Status": row.status,
        "Training data": entry.training_data or NOT_STATED,
        "Compute": entry.compute or NOT_STATED,
    }


def _format_drop_cells(row: Row) -> dict[str, str | None]:
    drops = {name: "{} ({})".format(*formatting.format_drop(drop)) for name, drop in row.entry.drops.items()}
    return {"Model": row.entry.name, "Clean": format_percent(row.score.miou), **drops}


def _make_record(board: Board, row: Row) -> dict[str, object]:
    entry, result = row.entry, row.entry.result
    return make_record(result, row.score) | {
        "board": board.slug,
        "frames": formatting.get_frame_kind(board),
        "digest": result.digest,
        "budget": board.budget,
        "in_domain": entry.in_domain,
        "rank": row.rank or None,
        "name": entry.name,
        "refine": result.refine,
        "status": row.status,
        "tied_with": " ".join(str(other.rank) for other in row.tied_with),
        "gflops": entry.spent_gflops,
        "gflops_480x640": result.gflops,
        "training_data": entry.training_data,
        "compute": entry.compute,
        "authors": ", ".join(entry.authors),
        "links": " ".join(entry.links),
    }
