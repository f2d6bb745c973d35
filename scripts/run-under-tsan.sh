#!/usr/bin/env bash
# Runs a program built with ThreadSanitizer. GCC 12's cannot start where the kernel randomises addresses with more than
# 28 bits. So this turns randomisation off for the program, and where a container forbids that, starts it again until
# its addresses suit. A program that did start is never run twice.
set -u

if setarch "$(uname -m)" -R true 2>/dev/null; then
    exec setarch "$(uname -m)" -R "$@"
fi
for _ in {1..500}; do
    output=$("$@" 2>&1)
    status=$?
    [[ $output == "FATAL: ThreadSanitizer: unexpected memory mapping"* ]] || break
done
echo "$output"
exit "$status"
