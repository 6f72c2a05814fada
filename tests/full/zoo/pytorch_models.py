"""Small forms of well-known architectures. Naming them needs no PyTorch."""

# Each takes torchvision.models.
TORCHVISION = {
    "resnet": lambda m: m.ResNet(m.resnet.BasicBlock, [1, 1, 1, 1], 5),
    "resnext": lambda m: m.ResNet(m.resnet.Bottleneck, [1] * 4, 5, groups=4, width_per_group=2),
    "vgg": lambda m: narrow_classifier(m.vgg.make_layers([8, "M", 8, 8, "M"], True), 8),
    "squeezenet": lambda m: m.squeezenet1_1(num_classes=5),
    "densenet": lambda m: m.DenseNet(4, (2, 2), 8, num_classes=5),
    "shufflenet_v2": lambda m: m.ShuffleNetV2([2, 1, 1], [8, 16, 16, 32, 32], 5),
    "mobilenet_v2": lambda m: m.MobileNetV2(5, 0.25, [[1, 16, 1, 1], [6, 24, 2, 2]]),
    "mobilenet_v3": lambda m: m.MobileNetV3(
        [
            m.mobilenetv3.InvertedResidualConfig(16, 3, 16, 16, True, "RE", 2, 1, 1),
            m.mobilenetv3.InvertedResidualConfig(16, 5, 32, 16, True, "HS", 1, 1, 1),
        ],
        32,
        5,
    ),
    "efficientnet": lambda m: m.EfficientNet(
        [
            m.efficientnet.FusedMBConvConfig(2, 3, 1, 8, 8, 1),
            m.efficientnet.MBConvConfig(4, 3, 2, 8, 16, 2),
        ],
        0.2,
        num_classes=5,
    ),
    "regnet": lambda m: m.RegNet(
        m.regnet.BlockParams([1, 2], [8, 16], [8, 8], [1, 1], [2, 2], 0.25)
    ),
    "convnext": lambda m: m.ConvNeXt(
        [m.convnext.CNBlockConfig(8, 16, 2), m.convnext.CNBlockConfig(16, None, 1)], num_classes=5
    ),
    "vit": lambda m: m.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=5),
    "swin": lambda m: m.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=5),
    "swin_v2": lambda m: m.SwinTransformer(
        *([4, 4], 8, [2], [2], [4, 4]),
        num_classes=5,
        block=m.swin_transformer.SwinTransformerBlockV2,
    ),
    "mnasnet": lambda m: m.MNASNet(0.25, 5),
    "googlenet": lambda m: m.GoogLeNet(
        5, aux_logits=False, transform_input=True, init_weights=True
    ),
    "maxvit": lambda m: m.MaxVit((32, 32), 8, 4, [16], [1], 8, 0.0, num_classes=5),
    "deeplab_v3": lambda m: m.segmentation.DeepLabV3(
        m._utils.IntermediateLayerGetter(m.vgg.make_layers([8, "M", 8]), {"4": "out"}),
        m.segmentation.deeplabv3.DeepLabHead(8, 3, (2, 4)),
    ),
    "lraspp": lambda m: m.segmentation.LRASPP(
        m._utils.IntermediateLayerGetter(m.vgg.make_layers([8, "M", 8]), {"1": "low", "4": "high"}),
        *(8, 8, 3, 16),
    ),
}


def narrow_classifier(features, width):
    from torch import nn

    return nn.Sequential(features, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, 5))


VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}

# The class in timm.models, and its arguments.
TIMM = {
    "deit": ("VisionTransformerDistilled", VIT),
    "dinov2": ("VisionTransformer", VIT | {"init_values": 1e-5, "reg_tokens": 2, "qk_norm": True}),
    "siglip": ("VisionTransformer", VIT | {"class_token": False, "global_pool": "map"}),
    "eva02": ("Eva", VIT | {"use_rot_pos_emb": True, "swiglu_mlp": True, "scale_mlp": True}),
    "cait": ("Cait", VIT | {"depth": 1, "depth_token_only": 1}),
    "xcit": ("Xcit", VIT | {"depth": 1, "cls_attn_layers": 1}),
    "convit": ("ConVit", VIT | {"num_heads": 4, "local_up_to_layer": 1}),
    "mlp_mixer": ("MlpMixer", {"img_size": 32, "patch_size": 8, "num_blocks": 2, "embed_dim": 16}),
    "convmixer": ("ConvMixer", {"dim": 8, "depth": 2, "kernel_size": 3, "patch_size": 4}),
    "convnext_v2": (
        "ConvNeXt",
        {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16), "use_grn": True, "ls_init_value": None},
    ),
    "poolformer": ("MetaFormer", {"depths": (1, 1), "dims": (8, 16)}),
    "pit": (
        "PoolingVisionTransformer",
        {"img_size": 32, "patch_size": 8, "stride": 4, "base_dims": (8, 8)}
        | {"depth": (1, 1), "heads": (2, 4)},
    ),
    "pvt_v2": (
        "PyramidVisionTransformerV2",
        {"depths": (1, 1), "embed_dims": (8, 16), "num_heads": (1, 2), "sr_ratios": (2, 1)}
        | {"mlp_ratios": (2, 2)},
    ),
    "levit": (
        "Levit",
        {"img_size": 32, "embed_dim": (16,), "key_dim": 8, "depth": (2,), "num_heads": (2,)},
    ),
    "focalnet": ("FocalNet", {"embed_dim": 8, "depths": (1, 1), "layerscale_value": 1e-4}),
    "resnet_v2": ("ResNetV2", {"layers": (1, 1), "channels": (128, 128), "stem_chs": 32}),
    "edgenext": (
        "EdgeNeXt",
        {"dims": (8, 16, 16, 16), "depths": (1, 1, 1, 1), "global_block_counts": (0, 1, 0, 0)}
        | {"heads": (2, 2, 2, 2)},
    ),
    "inception_next": ("MetaNeXt", {"depths": (1, 1), "dims": (16, 32)}),
    "ghostnet": ("GhostNet", {"cfgs": [[[3, 16, 16, 0, 1]], [[3, 48, 24, 0.25, 2]]]}),
    "mambaout": ("mambaout.MambaOut", {"depths": (1, 1), "dims": (8, 16)}),
    "swin_v2": (
        "SwinTransformerV2",
        {"img_size": 32, "embed_dim": 8, "depths": (2,), "num_heads": (2,), "window_size": 4},
    ),
    "crossvit": (
        "CrossVit",
        {"img_size": 32, "embed_dim": (8, 16), "depth": ((1, 1, 0),), "num_heads": (2, 2)},
    ),
    "tnt": (
        "TNT",
        {"img_size": 32, "embed_dim": 16, "inner_dim": 8, "depth": 1, "num_heads_inner": 2}
        | {"num_heads_outer": 2},
    ),
    "sequencer": (
        "Sequencer2d",
        {"layers": (1,), "patch_sizes": (8,), "embed_dims": (8,), "hidden_sizes": (4,)}
        | {"mlp_ratios": (2,)},
    ),
    "repvit": ("RepVit", {"img_size": 32, "embed_dim": (8, 16), "depth": (1, 2)}),
    "efficientvit": (
        "efficientvit_mit.EfficientVit",
        {"widths": (8, 8, 8, 16, 16), "depths": (1,) * 5, "head_dim": 8, "head_widths": (16, 16)},
    ),
    "blurred_resnet": (
        "resnetblur18",
        {"layers": (1,) * 4, "channels": (8,) * 4, "block_args": {"attn_layer": "eca"}},
    ),
    "evonorm_resnet": ("resnetv2_50d_evos", {"layers": (1, 1), "channels": (128, 128)}),
    "filter_response_resnet": ("resnetv2_50d_frn", {"layers": (1, 1), "channels": (32, 32)}),
    "nfnet": ("test_nfnet", {}),
    "byobnet": ("test_byobnet", {}),
    "davit": ("DaVit", {"depths": (1,), "embed_dims": (16,), "num_heads": (2,), "window_size": 4}),
}

LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
LAYERS |= {"num_attention_heads": 2}
TEXT = LAYERS | {"vocab_size": 50, "max_position_embeddings": 16}
TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 1, "head_dim": 8}
SEQ2SEQ = {"vocab_size": 50, "d_model": 16, "pad_token_id": 0, "decoder_start_token_id": 1}
for side in ("encoder", "decoder"):
    SEQ2SEQ |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
# The dynamo exporter fails on fused attention with a learned bias.
EAGER = {"attn_implementation": "eager"}
IMAGE = LAYERS | {"image_size": 32, "patch_size": 8}

# The class in transformers, and its configuration.
TRANSFORMERS = {
    "bert": ("BertForMaskedLM", TEXT),
    "roberta": ("RobertaForSequenceClassification", TEXT),
    "distilbert": ("DistilBertForMaskedLM", TEXT | {"hidden_dim": 32}),
    "distilbert_sinusoidal": (
        "DistilBertForSequenceClassification",
        TEXT | {"hidden_dim": 32, "sinusoidal_pos_embds": True},
    ),
    "albert": ("AlbertForMaskedLM", TEXT | {"embedding_size": 8}),
    "electra": ("ElectraForTokenClassification", TEXT | {"embedding_size": 8}),
    "deberta_v2": (
        "DebertaV2ForSequenceClassification",
        TEXT | {"pooler_hidden_size": 16, "relative_attention": True, "pos_att_type": "p2c|c2p"},
    ),
    "mpnet": ("MPNetForSequenceClassification", TEXT),
    "roformer": ("RoFormerForMaskedLM", TEXT),
    "modernbert": ("ModernBertForMaskedLM", TEXT | {"local_attention": 4}),
    "gpt2": ("GPT2LMHeadModel", TEXT),
    "gpt_neox": ("GPTNeoXForCausalLM", TEXT),
    "gptj": ("GPTJForCausalLM", TEXT | {"rotary_dim": 4}),
    "opt": ("OPTForCausalLM", TEXT | {"ffn_dim": 32, "word_embed_proj_dim": 16}),
    "bloom": ("BloomForCausalLM", TEXT),
    "falcon": ("FalconForCausalLM", TEXT),
    "llama": ("LlamaForCausalLM", DECODER),
    "mistral": ("MistralForCausalLM", DECODER | {"sliding_window": 4}),
    "qwen3": ("Qwen3ForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "gemma2": ("Gemma2ForCausalLM", DECODER | {"sliding_window": 4}),
    "phi": ("PhiForCausalLM", TEXT),
    "gpt_neo": (
        "GPTNeoForCausalLM",
        TEXT | {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 4},
    ),
    "mpt": ("MptForCausalLM", TEXT),
    "xglm": ("XGLMForCausalLM", TEXT | {"ffn_dim": 32}),
    "ctrl": ("CTRLLMHeadModel", TEXT | {"dff": 32}),
    "gemma3": ("Gemma3ForCausalLM", DECODER),
    "olmo2": ("Olmo2ForCausalLM", DECODER),
    "mamba": ("MambaForCausalLM", TEXT | {"state_size": 4}),
    "rwkv": ("RwkvForCausalLM", TEXT),
    "esm": ("EsmForMaskedLM", TEXT | {"position_embedding_type": "rotary"}),
    "convbert": ("ConvBertForMaskedLM", TEXT | {"embedding_size": 16, "conv_kernel_size": 3}),
    "mobilebert": (
        "MobileBertForSequenceClassification",
        TEXT | {"embedding_size": 8, "intra_bottleneck_size": 8, "num_feedforward_networks": 2},
    ),
    "layoutlm": ("LayoutLMForTokenClassification", TEXT | {"max_2d_position_embeddings": 8}),
    "m2m100": ("M2M100ForConditionalGeneration", SEQ2SEQ | {"max_position_embeddings": 16}),
    "vit": ("ViTForImageClassification", IMAGE),
    "dinov2": ("Dinov2ForImageClassification", IMAGE | {"image_size": 48}),
    "swin": (
        "SwinForImageClassification",
        EAGER
        | {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
        | EAGER,
    ),
    "bart": ("BartForConditionalGeneration", SEQ2SEQ | {"max_position_embeddings": 16}),
    "marian": ("MarianMTModel", SEQ2SEQ | {"max_position_embeddings": 16}),
    "whisper": (
        "WhisperForAudioClassification",
        SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 6, "classifier_proj_size": 8},
    ),
    "wav2vec2": (
        "Wav2Vec2ForCTC",
        LAYERS
        | {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
        | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
    ),
    "clip_text": ("CLIPTextModelWithProjection", TEXT | {"projection_dim": 8}),
    "beit": ("BeitForImageClassification", IMAGE | EAGER | {"use_relative_position_bias": True}),
    "yolos": (
        "YolosForObjectDetection",
        IMAGE | {"image_size": (32, 32), "num_detection_tokens": 3},
    ),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {"num_encoder_blocks": 2, "depths": (1, 1), "sr_ratios": (2, 1), "hidden_sizes": (8, 16)}
        | {"num_attention_heads": (1, 2), "decoder_hidden_size": 8},
    ),
}

LIBRARIES = {"torchvision": TORCHVISION, "timm": TIMM, "transformers": TRANSFORMERS}
NAMES = [f"{library}.{name}" for library, models in LIBRARIES.items() for name in models]
EXPORTERS = ["torchscript", "dynamo"]
CASES = [f"{name}-{exporter}" for name in NAMES for exporter in EXPORTERS]
