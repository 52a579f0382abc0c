"""All that knows of other libraries: torch, Lightning, Accelerate, transformers, frames and notebooks."""
