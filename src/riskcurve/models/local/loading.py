"""Reading weights from a folder or the model hub, once for all the roles that use them."""

import threading
from typing import Any
from weakref import WeakValueDictionary

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)
from transformers.utils import logging

from riskcurve.core.errors import InputError
from riskcurve.models.local.batching import stop_if_abandoned
from riskcurve.models.local.classifying import ClassifierWeights
from riskcurve.models.local.network import Network

_loaded: WeakValueDictionary[tuple[str | None, ...], Network] = WeakValueDictionary()
_loading = threading.Lock()


def load_network(name: str, revision: str | None, device: str, dtype: str) -> Network:
    """A chat model. A target, attacker and judge that name the same one share its weights."""
    with _loading:
        network = _loaded.get((name, revision, device, dtype))
        if network is None:
            model, tokenizer = _load(AutoModelForCausalLM, name, revision, device, dtype)
            network = _loaded[name, revision, device, dtype] = Network(model, tokenizer)
        return network


def load_classifier(name: str, revision: str | None, device: str, dtype: str) -> ClassifierWeights:
    """A sequence classifier."""
    return ClassifierWeights(
        *_load(AutoModelForSequenceClassification, name, revision, device, dtype)
    )


def _load(kind: Any, name: str, revision: str | None, device: str, dtype: str) -> tuple[Any, Any]:
    """A model of this `Auto` class, and its tokenizer. A checkpoint's own code is never run."""
    place = _device(device)
    # Checkpoints are mostly bfloat16, which many CPUs emulate at a tenth of float32's speed.
    precision = "float32" if dtype == "auto" and place.type == "cpu" else dtype
    options = {"revision": revision, "trust_remote_code": False}
    logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        if kind is AutoModelForCausalLM:
            kind = _chat_class(AutoConfig.from_pretrained(name, **options))
        model, found = kind.from_pretrained(
            name, dtype=precision, output_loading_info=True, **options
        )
    except (OSError, ValueError) as error:
        why = (
            "its files were not found, or need a login"
            if isinstance(error, OSError)
            else "it has no configuration of a kind that this version of transformers knows"
        )
        raise InputError(
            f"model {name!r} could not be loaded: {why}. Give a folder of transformers weights, "
            "or a model's name on the hub. A checkpoint that needs its own code is never run."
        ) from error
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"model {name!r} has no weights for {missing[0]}, which would be left random. "
            f"It is not a checkpoint for {kind.__name__}."
        )
    model.register_forward_pre_hook(stop_if_abandoned)
    return model.to(place).eval(), tokenizer


def _chat_class(config: Any) -> Any:
    """Some chat models, such as Mistral3, are listed only among those that also take images."""
    kind = type(config)
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING and kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _device(name: str) -> torch.device:
    if name == "auto":
        found = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
        return found or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f'device {name!r} cannot be used here. Try "auto", "cpu" or "cuda:0".'
        ) from error
