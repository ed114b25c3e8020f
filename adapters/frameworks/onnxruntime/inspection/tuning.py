"""The session options that can avoid a fault."""

from __future__ import annotations

from qconform.adapters.inspection.records import Setting, Tuning

#: A release ignores the names that it lacks. Turning the last ones off also hides what the first ones get wrong.
_PASSES = """
    DoubleQDQPairsRemover ClipQuantRewrite ReluQuantRewrite WeightBiasQuantization WhereDummyDq DQMatMulNBitsFusion
    QDQFinalCleanupTransformer QDQPropagationTransformer MatMulNBitsFusion DynamicQuantizeMatMulFusion
    MatMulIntegerToFloatFusion MatMulScaleFusion MatmulTransposeFusion MatMulAddFusion MatMulActivationFusion
    GemmActivationFusion GemmSumFusion GemmTransposeFusion MatMul_BatchNormalization_Fusion ConvActivationFusion
    ConvAddActivationFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion FuseReluClip DivMulFusion
    NotWhereFusion CastElimination CastChainElimination NoopElimination ExpandElimination UnsqueezeElimination
    EliminateIdentity EliminateSlice EliminateDropout PreShapeNodeElimination ReshapeFusion GatherSliceToSplitFusion
    GatherToSliceFusion SliceConcatToSpaceToDepthFusion AttentionFusion GroupQueryAttentionFusion EmbedLayerNormFusion
    BiasSkipLayerNormFusion SkipLayerNormFusion LayerNormFusion LayerNormFusionL1 LayerNormFusionL2
    SimplifiedLayerNormFusion BiasGeluFusion FastGeluFusion QuickGeluFusion GeluFusion GeluFusionL1 GeluFusionL2
    SwiGluFusion BiasSoftmaxFusion FuseFp16InitializerToFp32NodeTransformer CommonSubexpressionElimination
    ConstantSharing ConstantFolding TransposeOptimizer TransposeOptimizer_CPUExecutionProvider NchwcTransformer
    NhwcTransformer Level1_RuleBasedTransformer Level2_RuleBasedTransformer QDQSelectorActionTransformer
    QDQS8ToU8Transformer
"""


def _entry(key: str, value: str, *helps: str) -> Setting:
    return Setting(f'call options.add_session_config_entry("{key}", "{value}")', {"entries": {key: value}}, list(helps))


TUNING = Tuning(
    [
        _entry("session.x64quantprecision", "1", "product-pairs-saturate"),
        _entry("session.qdq_matmulnbits_accuracy_level", "1", "MatMulNBits"),
    ],
    _PASSES.split(),
    "give InferenceSession disabled_optimizers={}",
    as_written="unoptimized",
)
