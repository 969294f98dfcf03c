#!/bin/sh
# Removes the notes that are marked as done.
set -eu
for note in notes/*.md; do
    if grep -q '^status: done' "$note"; then
        rm "$note"
        echo "removed $note"
    fi
done
