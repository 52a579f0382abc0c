"""Inputs, as numbered units that workers read in ranges."""
