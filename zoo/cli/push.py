"""`hand-bench push`."""

from typing import Annotated, Any

import typer

from hand_bench.cli import options as common
from zoo.cli.options import Plugin

app = typer.Typer(help="Upload a model or a dataset to the Hugging Face Hub.")

Target = Annotated[str, typer.Argument(metavar="USER/REPO", help="The repository. It is created if need be.")]
Public = Annotated[bool, typer.Option("--public", help="Let everyone read it. By default it is private.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace all the files of an existing repository.")
]
Licence = Annotated[
    str | None, typer.Option("--licence", "--license", help="A Hub licence id, such as mit or cc-by-4.0.")
]


@app.command()
def model(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run directory or a name with weights.")],
    repository: Target,
    licence: Licence = None,
    public: Public = False,
    overwrite: Overwrite = False,
    plugin: Plugin = None,
) -> None:
    """Upload a model's weights, record and card."""
    from zoo.publishing.push import push_model

    _print_pushed(push_model(model, repository, licence=licence, public=public, overwrite=overwrite), public)


@app.command()
@common.add_dataset_options
def dataset(
    dataset: common.DatasetArgument,
    repository: Target,
    split: Annotated[str | None, typer.Option(help="Only this split.", rich_help_panel="Dataset")] = None,
    licence: Licence = None,
    public: Public = False,
    overwrite: Overwrite = False,
    **dataset_options: Any,
) -> None:
    """Upload a dataset as Parquet, with its images and a card."""
    from hand_bench.data.hub.push import push_dataset

    options: dict[str, Any] = {"split": split, "licence": licence, "public": public, "overwrite": overwrite}
    _print_pushed(push_dataset(dataset, repository, **options, **dataset_options), public)


@app.command()
def zoo(
    namespace: Annotated[str, typer.Argument(metavar="NAMESPACE", help="A Hub user or organisation.")],
    public: Public = False,
    overwrite: Overwrite = False,
) -> None:
    """For maintainers: upload every weight set, and note its commit in its record."""
    from zoo.publishing.push import push_zoo

    count = 0
    for pushed in push_zoo(namespace, public=public, overwrite=overwrite):
        _print_pushed(pushed, public)
        count += 1
    if not count:
        print(f"Every weight set is already in {namespace}. Pass --overwrite to upload them again.")
    elif not public:
        print("Make these repositories public before a release leaves out their files.")


def _print_pushed(pushed: object, public: bool) -> None:
    print(f"Pushed {pushed} ({'public' if public else 'private'})")
