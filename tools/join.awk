# Amalgamates a header from src/: the first `#include "directory/file.h"` of each file is replaced by its contents, and
# later ones are dropped.
# Usage: awk -f tools/join.awk src/nnk.h

# Prints `line`, unless both it and the previous line are empty.
function print_line(line) {
    if (line != "" || previous_line != "") print line
    previous_line = line
}

function inline_file(path,    line, fields, include_path, status) {
    while ((status = (getline line < path)) > 0) {
        if (line ~ /^#include "[a-z]+\/.*"/) {
            split(line, fields, "\"")
            include_path = fields[2]
            if (include_path ~ inlined_path_pattern && !is_inlined[include_path]++) {
                inline_file("src/" include_path)
                print_line("")
            }
        } else if (line != "#pragma once") {
            print_line(line)
        }
    }
    if (status < 0) {
        print "join.awk: cannot read " path > "/dev/stderr"
        exit 1
    }
    close(path)
}

BEGIN {
    # The other headers are compiled after the files that nnk.h contains, so each inlines only its own directory.
    inlined_path_pattern = ARGV[1] == "src/nnk.h" ? "." : ARGV[1] == "src/nnk_opencl.h" ? "^opencl/" : "^isa/"
    if (ARGV[1] != "src/nnk.h") is_inlined["isa/mcu/interface.h"] = 1
    print_line("/* Generated from src/ by `make headers`. Edit the files there. */")
    inline_file(ARGV[1])
}
