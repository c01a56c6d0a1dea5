"""`Combiner`, and the five presets that each build its rule from their own arguments.

Pickles of format 1 name the presets' modules, so those files stay put.
"""
