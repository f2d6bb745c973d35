#!/usr/bin/env bash
# usage: test_zip.sh ZIP LINUX_PROGRAM
# Uses the zip's program under Wine, in a folder whose name is hard for Windows, and compares it with the one for Linux.
set -euo pipefail
zip=$1 linux=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cmake -E tar xf "$zip"
cd oneway-*
export XDG_CACHE_HOME=$work/cache

fail() {
    cat "$work/log" >&2
    echo "FAILED: $1" >&2
    exit 1
}

losses() { grep -o '"loss": *[-+.e0-9]*' "$1/metrics.jsonl" | sed 's/.*: *//'; }

printf -v deep '%0130d' 0
folder="Bäume 木 [v2]/$deep/$deep" # over 260 characters
mkdir -p "$folder"
cp -r examples/tiny-model examples/chats.jsonl "$folder"
training=(train --model "$folder/tiny-model" --data "$folder/chats.jsonl" --device cpu --threads 2 --offload simplex
    --attention flash --precision f32 --lr 3e-3 --steps 6)

"$linux" "${training[@]}" --output linux 2>"$work/log" || fail "training on Linux"
wine oneway.exe "${training[@]}" --output "${folder//\//\\}\\out" 2>"$work/log" || fail "training under Wine"
paste <(losses linux) <(losses "$folder/out")
[[ $(losses linux | wc -l) == 6 && $(losses linux) == "$(losses "$folder/out")" ]] || fail "the losses differ"
cmp linux/adapter_model.safetensors "$folder/out/adapter_model.safetensors" || fail "the adapters differ"

# Under a cap, the least that the program asks for, with scratch files.
capped=(train --model examples/tiny-model --data examples/chats.jsonl --device cpu --threads 2 --offload duplex
    --attention flash --precision f32 --lr 3e-3 --steps 6 --output capped)
wine oneway.exe "${capped[@]}" --memory 1M 2>"$work/log" && fail "a cap of 1M was taken"
least=$(sed -n 's/.*--memory \([0-9]*\)M.*/\1/p' "$work/log" | tail -1)
wine oneway.exe "${capped[@]}" --memory "${least}M" 2>"$work/log" || fail "training under a cap"
cmp linux/adapter_model.safetensors capped/adapter_model.safetensors || fail "the cap changes the adapter"

piped=(train --model examples/tiny-model --data /dev/stdin --device cpu --threads 2 --attention flash --precision f32
    --lr 3e-3 --steps 6 --output "my run")
wine oneway.exe "${piped[@]}" < <(cat examples/chats.jsonl) 2>"$work/log" || fail "training from a pipe"
cmp linux/adapter_model.safetensors "my run/adapter_model.safetensors" || fail "a pipe changes the adapter"
grep -q -e '--adapter "my run"' "$work/log" || fail "the next commands are not quoted for cmd"

# As MS-MPI's mpiexec starts it, where its library is missing.
PMI_SIZE=2 PMI_RANK=1 wine oneway.exe "${training[@]}" --output alone 2>"$work/log" && fail "a rank trained alone"
grep -q msmpi.dll "$work/log" || fail "MS-MPI's library is not named"

# Wine turns SIGINT into Ctrl-C.
set -m
wine oneway.exe train --model examples/tiny-model --data examples/chats.jsonl --device cpu --steps 1000000 \
    --output stopped 2>"$work/log" &
until [[ -s stopped/metrics.jsonl ]] || ! kill -0 $!; do sleep 0.1; done
kill -INT $!
wait $! && status=0 || status=$?
[[ $status == 130 && $(ls stopped/checkpoints) == *.ckpt ]] || fail "Ctrl-C gave the status $status"

asking=(generate --model examples/tiny-model --adapter linux --prompt "Bäume 木?" --device cpu --temperature 0
    --max-new-tokens 12)
"$linux" "${asking[@]}" >linux.txt 2>"$work/log" || fail "generating on Linux"
wine oneway.exe "${asking[@]}" >wine.txt 2>"$work/log" || fail "generating under Wine"
cmp linux.txt wine.txt || fail "the answers differ"
echo "The zip's program gives Linux's losses, adapter and answer."
