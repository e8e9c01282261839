"""The flags of the studies that train a network."""

from typing import Annotated

import typer

import flowsim as fs
from flowsim.interface.cli.flags import (
    Table,
    assignments,
    entry,
    given,
    joined,
    numbers,
    one_number,
    option,
    values,
)


def network_table(
    model: Annotated[
        str, typer.Option("--model", help="mlp, mnist-cnn, cifar-cnn, vit or cgan.", metavar="NAME")
    ] = "mlp",
    hidden: Annotated[
        str | None, option("--hidden", "mlp's widths; 32 by default, '' for none.", "W,W,..")
    ] = None,
    activation: Annotated[
        str | None, option("--activation", "mlp's: tanh, relu or gelu.", "NAME")
    ] = None,
    param: Annotated[
        list[str] | None, option("--param", "Another parameter of the model.", "NAME=NUMBER")
    ] = None,
    data: Annotated[
        str, typer.Option("--data", help="digits, mnist or cifar-10.", metavar="NAME")
    ] = "digits",
    folder: Annotated[
        str | None,
        option("--folder", "Where the data are; by default they are downloaded.", "FOLDER"),
    ] = None,
    samples: Annotated[int | None, option("--samples", "Train on the first so many.")] = None,
    weight_decay: Annotated[float | None, option("--weight-decay", "0 by default.")] = None,
    device: Annotated[str | None, option("--device", "cpu by default, or cuda.", "NAME")] = None,
) -> Table:
    widths = hidden and numbers("--hidden", hidden)
    network = given(name=model, activation=activation, hidden=[] if hidden == "" else widths)
    return given(
        model=joined(assignments("--param", param, one_number), network),
        data=given(name=data, folder=folder, samples=samples),
        weight_decay=weight_decay,
        device=device,
    )


def training_table(
    times: Annotated[
        str | None, option("--times", "When to report the loss, as in 0:10:21.", "VALUES")
    ] = None,
    seed: Annotated[int | None, option("--seed", "For the weights and the batches.")] = None,
    target_loss: Annotated[float | None, option("--target-loss", "Stop at this loss.")] = None,
    step_size: Annotated[float | None, option("--step-size", "For a fixed-step solver.")] = None,
    once: Annotated[
        bool, option("--no-confirm", "Solve once, with no estimate of the error.")
    ] = False,
    batch_size: Annotated[
        int | None, option("--batch-size", "Follow one mini-batch at a time.")
    ] = None,
    batch_time: Annotated[float | None, option("--batch-time", "The flow time on each.")] = None,
    chunk_size: Annotated[
        int | None, option("--chunk-size", "Samples at once, to bound memory.")
    ] = None,
    dtype: Annotated[
        str | None, option("--dtype", "float32 by default, or float64.", "NAME")
    ] = None,
    tf32: Annotated[bool, option("--tf32", "Allow TensorFloat-32 on a GPU.")] = False,
) -> Table:
    if times is None:
        raise fs.InputError("give the times at which to report the loss, as in --times 0:10:21")
    return given(
        times=values("--times", times),
        model=given(seed=seed),
        seed=seed,
        target_loss=target_loss,
        step_size=step_size,
        confirm=not once,
        batch_size=batch_size,
        batch_time=batch_time,
        chunk_size=chunk_size,
        dtype=dtype,
        tf32=tf32,
    )


def race_table(
    methods: Annotated[
        list[str], option("--with", "A method, as adam:step=1e-3. Repeat it.", "NAME:KEY=VALUE,..")
    ],
    epochs: Annotated[int | None, option("--epochs", "10 by default.")] = None,
    seeds: Annotated[int | None, option("--seeds", "How many; 3 by default.")] = None,
    batch_size: Annotated[int | None, option("--batch-size", "128 by default.")] = None,
    tune: Annotated[
        str | None, option("--tune", "Factors to try on each step, as in 0.3,1,3.", "FACTORS")
    ] = None,
    tune_epochs: Annotated[
        int | None, option("--tune-epochs", "For each try; 1 by default.")
    ] = None,
    pace: Annotated[
        str | None, option("--discriminator-pace", "Its step over the generator's.", "FACTORS")
    ] = None,
) -> Table:
    return given(
        methods=[entry("--with", text) for text in methods],
        epochs=epochs,
        seeds=seeds,
        batch_size=batch_size,
        tune=tune and numbers("--tune", tune),
        tune_epochs=tune_epochs,
        discriminator_pace=pace and numbers("--discriminator-pace", pace),
    )
