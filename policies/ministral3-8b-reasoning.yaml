family: [ministral-3 * 8b * reasoning, ministral-3 * reasoning * 8b]
extends: ministral3-reasoning
source: "vllm-project/recipes, Ministral-3-8B-Reasoning-2512 (second-hand example, grade B)"
defaults: {temperature: 0.7, top_p: 0.95}
