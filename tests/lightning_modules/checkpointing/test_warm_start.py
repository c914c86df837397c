"""`--init_from`."""

import shutil

import pytest
import torch
from papers import build_projected_command, build_two_domain_command
from support import load_checkpoint


@pytest.mark.parametrize(("name", "head"), [("stgan", "to_attributes"), ("funit", "to_classes")])
def test_init_from_reinitializes_the_label_layers_for_other_labels(name, head, command, cli, trained, data_root):
    shutil.copytree(data_root, "data", ignore=shutil.ignore_patterns("species_00"))
    options = [f"--init_from={trained(name)}/checkpoints/last.ckpt", "--data.root=data", "--model.learning_rate=0"]
    if name == "stgan":
        options.append("--data.attributes=[Bangs]")
    output = cli(*command(name, "run", 1, *options))
    assert f"discriminator.{head}" in output.partition("Reinitialized:")[2]
    source_state = load_checkpoint(trained(name))["state_dict"]
    state = load_checkpoint("run")["state_dict"]
    assert torch.equal(source_state["discriminator.features.0.weight"], state["discriminator.features.0.weight"])
    assert len(state[f"discriminator.{head}.weight"]) < len(source_state[f"discriminator.{head}.weight"])


def test_init_from_rejects_swapped_domains(synthetic_root, cli):
    cli(*build_two_domain_command(synthetic_root, "cyclegan", "first", 1, "--data.domains=[Black_Hair,Blond_Hair]"))
    arguments = build_two_domain_command(synthetic_root, "cyclegan", "second", 1)
    arguments.append("--init_from=first/checkpoints/last.ckpt")
    assert "--data.domains [Black_Hair,Blond_Hair]" in cli(*arguments, "--data.domains=[Blond_Hair,Black_Hair]", code=1)
    assert "trained on Black_Hair, Blond_Hair" in cli(*arguments)


def test_init_from_names_a_new_parameter_instead_of_its_network(cli, synthetic_root, random_efficientnet):
    def run_fit(run_directory, option):
        return cli(*build_projected_command(synthetic_root, random_efficientnet, "stgan", run_directory, 1, option))

    run_fit("source", "--model.locality_weight=0")
    output = run_fit("run", "--init_from=source/checkpoints/last.ckpt")
    assert "Reinitialized: discriminator.log_magnitudes.\n" in output
