"""The stages of `reproduce`: one small job through each layer of TVM."""
