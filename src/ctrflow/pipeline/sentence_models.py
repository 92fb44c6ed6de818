"""Fetch the sentence model that `encoder` names, from a folder or a hub, into the project's own cache."""

import json
import logging
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ctrflow.config.project import Project
from ctrflow.data.content import content_hash
from ctrflow.errors import CtrflowError, UsageError
from ctrflow.features.sentences.model import SentenceFiles, SentenceModel, text_extra
from ctrflow.files import atomic, file_hash, fingerprint, read_json, read_json_or, write_json

logger = logging.getLogger(__name__)

MOST_TOKENS = 128
TOKENIZER = "tokenizer.json"
GRAPHS = ("onnx/model.onnx", "model.onnx")
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
POOLING = "1_Pooling/config.json"

Find = Callable[[str], Path | None]
"""Gives one of the model's files by its name, or None if it has no such file."""


def _folder(project: Project, encoder: str) -> Path | None:
    folder = project.root / Path(encoder).expanduser()
    if folder.is_dir():
        return folder
    if encoder.startswith((".", "/", "~")) or encoder.count("/") > 1:
        raise UsageError(f"The encoder {encoder} is no folder. Give its path from the project's root, {project.root}.")
    return None


def _in_folder(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None


def _on_hub(encoder: str, name: str) -> Path | None:
    hub = text_extra("huggingface_hub")
    repository, _, revision = encoder.partition("@")
    try:
        return Path(hub.hf_hub_download(repository, name, revision=revision or None))
    except (hub.errors.RepositoryNotFoundError, hub.errors.RevisionNotFoundError, hub.errors.HFValidationError):
        raise UsageError(
            f"The encoder {encoder} is no folder of this project, and no model that the hub lets you read. "
            "Check its name. A private model needs HF_TOKEN."
        ) from None
    except (hub.errors.EntryNotFoundError, hub.errors.LocalEntryNotFoundError):
        return None
    except (OSError, hub.errors.HfHubHTTPError) as error:
        raise CtrflowError(f"The hub did not give {name} of the encoder {encoder}: {error}") from None


def encoder_version(project: Project, encoder: str) -> str:
    """It follows a folder's files. A hub's model is fetched once, and so stays what it was then."""
    folder = _folder(project, encoder)
    if folder is None:
        return fingerprint(encoder)
    paths = (_in_folder(folder, name) for name in (TOKENIZER, *GRAPHS, CONFIG, WEIGHTS, POOLING))
    return fingerprint([path and content_hash(project, path) for path in paths])


def fetch_encoder(project: Project, encoder: str) -> SentenceFiles:
    note = project.texts / f"{encoder_version(project, encoder)}.json"
    if model_id := read_json_or(note, None):
        files = SentenceFiles(project.texts, model_id)
        if files.graph.exists() and files.description.exists():
            return files
    folder = _folder(project, encoder)
    if folder is None:
        logger.info(f"Fetching the encoder {encoder} from the hub.")
    find: Find = partial(_in_folder, folder) if folder else partial(_on_hub, encoder)
    try:
        files = _store(project.texts, encoder, find)
        SentenceModel(files).embed(["Is it a model of sentences?"])
    except (CtrflowError, OSError):
        raise
    except Exception as error:  # onnxruntime, safetensors and tokenizers raise many kinds.
        raise UsageError(
            f"The encoder {encoder} can't be run: {type(error).__name__}: {error}\nIt needs a {TOKENIZER}, and a graph "
            "in one file that takes input_ids, and at most attention_mask and token_type_ids besides."
        ) from error
    write_json(note, files.id)
    return files


def _store(cache: Path, encoder: str, find: Find) -> SentenceFiles:
    description = {"tokenizer": _tokenizer(encoder, find), "pooling": _pooling(encoder, find)}
    source, config = _weights(encoder, find)
    files = SentenceFiles(cache, fingerprint(file_hash(source), config, description))
    with atomic(files.graph) as draft:
        if config:
            from ctrflow.export.bert import bert_as_onnx  # The prepare stage should not wait for onnx.

            draft.write_bytes(bert_as_onnx(config, source))
        else:
            shutil.copyfile(source, draft)
    write_json(files.description, description)
    return files


def _tokenizer(encoder: str, find: Find) -> Any:
    path = find(TOKENIZER)
    if path is None:
        raise UsageError(
            f"The encoder {encoder} has no {TOKENIZER}, or its hub can't be reached. Check its name and the network, "
            "or download the model elsewhere and give its folder."
        )
    tokenizers = text_extra("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    own_limit = tokenizer.truncation.max_length if tokenizer.truncation else MOST_TOKENS
    tokenizer.truncation = tokenizers.Truncation(max_length=min(own_limit, MOST_TOKENS))
    tokenizer.padding = None
    return json.loads(tokenizer.to_str())


def _pooling(encoder: str, find: Find) -> str:
    """As sentence-transformers records it. Without that, the mean over the tokens."""
    path = find(POOLING)
    modes = (
        [key for key, chosen in read_json(path).items() if key.startswith("pooling_mode_") and chosen] if path else []
    )
    if modes == ["pooling_mode_cls_token"]:
        return "cls"
    if set(modes) <= {"pooling_mode_mean_tokens"}:
        return "mean"
    raise UsageError(f"The encoder {encoder} has {' and '.join(modes)}. Choose one that pools by the mean or by [CLS].")


def _weights(encoder: str, find: Find) -> tuple[Path, dict[str, Any] | None]:
    """An ONNX graph, or else a BERT's safetensors with their config."""
    from ctrflow.export.bert import is_plain_bert

    if graph := next(filter(None, map(find, GRAPHS)), None):
        return graph, None
    config = find(CONFIG)
    if config and is_plain_bert(read_json(config)) and (weights := find(WEIGHTS)):
        return weights, read_json(config)
    raise UsageError(
        f"The encoder {encoder} has no {' or '.join(GRAPHS)}, and is no BERT in {WEIGHTS}. Export it to a folder, "
        "as with `optimum-cli export onnx`, and give that."
    )
