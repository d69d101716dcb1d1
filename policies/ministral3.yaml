family: ministral-3
extends: mistral
source: "vllm-project/recipes, Ministral-3-14B-Instruct-2512 (second-hand example, grade B)"
defaults: {temperature: 0.15}
tool_calls: mistral
reasoning: {when: never}
