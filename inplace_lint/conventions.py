"""What names suggest. Each pattern adds evidence about a value; none decides whether code is analysed.

`docs/conventions.md` lists them for users.
"""

import re

# Functions and classes
LOSS = re.compile(r"loss|criterion|penalty|objective|regulari[sz]|training_step|forward_train", re.IGNORECASE)
FORWARD = re.compile(r"(^|_)forward(_|$)")
PREDICATE = re.compile(r"(^|\.)_?(is_|has_|get_rank|get_world_size|device_count|getenv|exists|isfile|environ\.get)")
QUERY_METHOD = re.compile(r"_?(is_|has_|startswith$|endswith$|find$|get$|dim$|size$|numel$|keys$)")
DETACHING = re.compile(r"detach|repackage|stop_grad|no_grad|inference_mode|numpy|to_np|^Variable$|deepcopy")
CLEARING = re.compile(r"(zero|clear|reset)_?grad")
BUILDER = re.compile(r"_*(init|setup|set_up|build|create|define|make|configure|prepare|construct)(?!.*weight)")
TO_HALF = re.compile(r"^half$|to_(half|fp16|float16)$")
RECORD_DECORATOR = re.compile(r"dataclass|define|attr\.s")

# Files and folders
CONFIG_PLACE = re.compile(r"[/\\](\w+_)?(conf|configs?|configuration|cfgs?|options|experiments?|recipes|hparams)\b")

# Variables
PREDICTION = re.compile(r"(y_)?pred(iction)?s?|y_hat")
PENALTY = re.compile(r"penalty|regulari[sz]|(^|_)reg(_|$)", re.IGNORECASE)
NEVER_DIFFERENTIABLE = re.compile(
    r"(^|_)(\w*masks?|labels?|targets?|gts?|true|ids?|idxs?|inds?|index|indices|lengths?|lens?|sizes?|shapes?|dims?"
    r"|configs?|cfg|args|opts?|eps|n|num|timesteps?)(_|\d*$)",
    re.IGNORECASE,
)
CACHE = re.compile(r"cache|past_key|layer_past|inference|incremental")
FOR_INFERENCE = re.compile(f"inplace|{CACHE.pattern}")
NETWORK = re.compile(r"^(net_?[A-Za-z]?|model|network|generator|discriminator|encoder|decoder|critic|actor)$")
HAS_WEIGHTS = re.compile(
    r"model|net|pretrained|hub|load|build|create|coder|former|backbone|conv|linear|dense|mlp|embed|attention|attn"
    r"|block|layer|norm(?!aliz)|head|rnn|lstm|gru|vit|vgg|clip|bert|timm",
    re.IGNORECASE,
)
LAYER_CLASS = re.compile(r"\.(?=[A-Z])\w*(Conv|Linear|Dense|MLP|FFN|Attention|Block|Layer)([123]d)?$")
INPUT_EMBEDDINGS = re.compile(r"(get_input_embeddings|embed_tokens|word_embeddings|wte)$")
MODEL = re.compile(r"model$", re.IGNORECASE)
OPTIMIZER = re.compile(r"optim|solver|(^|_)opt(?![a-z])|opts?$", re.IGNORECASE)
SCHEDULER = re.compile(r"sched|env|prof|bar$", re.IGNORECASE)
PREPARES_DATA = re.compile(r"(^|_)(transforms?|aug|augment\w*|pre_?process\w*|prepare|collate)(_|$)")
DEVICE = re.compile(r"dev|cuda|gpu|rank", re.IGNORECASE)
DIMENSION = re.compile(r"dim|axis|^[a-z]$")
EPSILON = re.compile(r"(^|_)(eps|epsilon|tiny|tol|smooth|floor)", re.IGNORECASE)
MASK = re.compile(r"mask", re.IGNORECASE)
PREDICTED_LOG = re.compile(r"(^|[_.])log_?(var|variance|std|sigma|scale)s?(_|\d*$)")

# Annotations
SCALAR_TYPE = re.compile(r"(\w+\.)?(Optional\[)?(int|float|bool|str|None|\|)+\]?")
TENSOR_TYPE = re.compile(r"(\w+\.)?(Optional\[)?(None\|)?(torch\.)?(Float)?Tensor(\|None)?\]?")
SETTINGS_TYPE = re.compile(r"\w*(Config|Cfg|Args|Arguments|Options|Params|Settings)")
NO_GRADIENT_TYPE = re.compile(r"(Long|Bool|Int)Tensor|ndarray|Config")
