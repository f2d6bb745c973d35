#!/bin/sh
# Teaches a small chat model, by rewards alone, to reach the result of a sum within 8 tokens. Run `make` first.
set -eu
cd "$(dirname "$0")/.."

build=${BUILD:-build}
output=$build/grpo
mkdir -p "$output"

for a in 1 2 3 4 5 6 7 8 9; do
    for b in 1 2 3 4 5 6 7 8 9; do
        printf '{"prompt": "What is %d plus %d?", "answer": %d}\n' "$a" "$b" $((a + b))
    done
done >"$output/sums.jsonl"

# One epoch, so each update's reward is on sums that the model has not been trained on.
"$build/oneway" train --model HuggingFaceTB/SmolLM2-135M-Instruct --data "$output/sums.jsonl" --output "$output/adapter" \
    --overwrite --objective grpo --reward number --group-size 8 --max-new-tokens 8 --batch-size 4 --epochs 1 \
    --lr 3e-4 --schedule constant "$@"

echo "The mean reward of each update:"
sed -n 's/.*"reward": \([0-9.]*\).*/\1/p' "$output/adapter/metrics.jsonl" | xargs
echo "The first and the last of $output/adapter/completions.jsonl:"
sed -n '1,2p;$p' "$output/adapter/completions.jsonl"
