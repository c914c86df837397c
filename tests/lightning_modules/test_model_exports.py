from importlib import import_module
from pkgutil import iter_modules

import pytest

import lightning_modules
from lightning_modules import variants
from lightning_modules.training.gan import GAN


def test_package_exports_every_model_class():
    module_names = [
        module.name
        for package in (lightning_modules, variants)
        for module in iter_modules(package.__path__, f"{package.__name__}.")
        if not module.ispkg
    ]
    classes = {
        value
        for name in module_names
        for value in vars(import_module(name)).values()
        if isinstance(value, type) and issubclass(value, GAN) and value.__module__ == name
    }
    base_class_names = {
        "AttributeEditor",
        "CoupledAutoencoders",
        "FewShotTranslator",
        "MakeupTranslator",
        "ProjectedGAN",
        "StarGANObjective",
        "TwoDomainTranslator",
    }
    expected = {cls.__name__: cls for cls in classes if cls.__name__ not in base_class_names}
    assert {name: getattr(lightning_modules, name) for name in lightning_modules.__all__} == expected


def test_package_raises_attribute_error_for_an_unknown_name():
    with pytest.raises(AttributeError, match="StyleGAN"):
        _ = lightning_modules.StyleGAN
