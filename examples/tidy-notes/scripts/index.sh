#!/bin/sh
# Lists each note under its first line.
set -eu
mkdir -p index
for note in notes/*.md; do
    printf -- '- %s (%s)\n' "$(head -n 1 "$note")" "$note"
done > index/notes.md
echo "indexed $(wc -l < index/notes.md) notes"
