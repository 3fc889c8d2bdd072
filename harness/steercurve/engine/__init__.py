"""Runs the model: answers every request under every intervention. Start at `Engine.answer` in engine.py.

Loading a model        checkpoint, model, and anatomy for the parts inside a block
Text and templates     text
Edits and hooks        edits, steering_hooks for a user's own calls, and user_function for a user's own code
Reading activations    activations
Scoring                scoring, over batching and packing
Generation             generation, over kv_cache
The CPU's shortcuts    cpu_attention, onednn
The self-check         self_check, which holds every shortcut to the slow and simple path in plain
"""
