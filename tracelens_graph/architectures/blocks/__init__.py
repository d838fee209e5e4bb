"""The kinds of block that a layer is made of, and all else that a family's file needs."""

from tracelens_graph.architectures.blocks.attention import Attention
from tracelens_graph.architectures.blocks.block import Block
from tracelens_graph.architectures.blocks.compressed_attention import CompressedAttention
from tracelens_graph.architectures.blocks.experts import Experts
from tracelens_graph.architectures.blocks.indexer import KeyIndexer
from tracelens_graph.architectures.blocks.latent_attention import LatentAttention
from tracelens_graph.architectures.blocks.mlp import Mlp
from tracelens_graph.architectures.blocks.model import Model
from tracelens_graph.architectures.blocks.recurrent import GatedDelta, KimiDelta, Mamba2
from tracelens_graph.architectures.config import Config
