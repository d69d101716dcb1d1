# Files in this folder are reloaded when they change. This one gives an alias its model's policy.
match: my-assistant
extends: qwen3.5
