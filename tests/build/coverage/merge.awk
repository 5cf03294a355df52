# Merges listings of `gcov --stdout`, prints the coverage of each directory of src/, and fails if the total is below
# `min_percent`. The lines that no build ran are written to `uncovered_path`.
BEGIN { FS = ":" }

$2 + 0 == 0 { if ($3 == "Source") file = $4; next }

file ~ /^src\// && $1 !~ /-/ {
    line = file ":" $2 + 0
    if (!(line in text)) { text[line] = $0; sub(/^[^:]*:[^:]*: */, "", text[line]) }
    if ($1 + 0 > 0) is_covered[line] = 1
}

function format_row(name, covered_count, line_count) {
    return sprintf("%-14s %5d of %5d lines  %6.2f%%", name, covered_count, line_count, 100 * covered_count / line_count)
}

END {
    sort_command = "sort -t: -k1,1 -k2,2n > " uncovered_path
    printf "" | sort_command
    for (line in text) {
        split(line, path, "/")
        line_counts[path[2]]++
        total++
        if (line in is_covered) {
            covered_counts[path[2]]++
            covered_total++
        } else {
            print line ": " text[line] | sort_command
        }
    }
    close(sort_command)
    for (directory in line_counts)
        print format_row("src/" directory, covered_counts[directory], line_counts[directory]) | "sort"
    close("sort")
    if (total) print format_row("src", covered_total, total)
    if (!total || 100 * covered_total < min_percent * total) { print "FAILED: less than " min_percent "%"; exit 1 }
}
