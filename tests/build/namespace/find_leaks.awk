# Prints each name without nnk's prefix that a header declares at file scope, and each pragma that it leaves in effect.
# It reads every branch of every #if, so one pass serves all targets.

function report_leak(text) { print FILENAME ":" FNR ": " text }
function check_name(name) { if (name !~ /^(nnk_|NNK_)/ && name !~ allowed_names) report_leak("unprefixed name " name) }

BEGIN {
    allowed_names = "^(typedef|struct|union|enum|static|extern|inline|const|volatile|void|char|short|int|long" \
                    "|bool|float|double|signed|unsigned|sizeof|va_list|FARPROC|__.*|[a-z0-9]+_t)$"
}

# Stores the current line in `code`, without comments and literals.
function strip_line(    rest) {
    for (rest = $0; rest != "";) {
        if (in_comment) {
            if (!match(rest, /\*\//)) return
            in_comment = 0
        } else {
            if (!match(rest, /\/\*|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/)) { code = code rest; return }
            code = code substr(rest, 1, RSTART - 1) " "
            in_comment = substr(rest, RSTART, 1) == "/"
        }
        rest = substr(rest, RSTART + RLENGTH)
    }
}

function scan_directive(    tokens) {
    sub(/^ *# */, "", code)
    split(code, tokens, /[ (]+/)
    if (tokens[1] == "define" || tokens[1] == "undef") check_name(tokens[2])
    # Each branch starts at the depth of its #if.
    if (tokens[1] ~ /^if/) brace_depth_at_if[++if_depth] = brace_depth
    if (tokens[1] ~ /^el/) brace_depth = brace_depth_at_if[if_depth]
    if (tokens[1] == "endif") if_depth--
    if (tokens[1] != "pragma" || tokens[2] == "omp") return
    if (code ~ /(diagnostic push|warning\(push\)|pack\(push, [0-9]+\)) *$/) pragma_depth++
    else if (code ~ /(diagnostic pop|(warning|pack)\(pop\)) *$/) pragma_depth--
    else if (!pragma_depth || code !~ /diagnostic|warning/) report_leak("#" code " remains in effect")
}

# A name is at file scope if it is outside all brackets, in `(*name)`, or at the start of an enumerator.
function scan_declarations(    token) {
    if (code ~ /^extern +\{ *$/) { linkage_depth++; return }
    while (match(code, /[A-Za-z0-9_.]+|[^ ]/)) {
        token = substr(code, RSTART, RLENGTH)
        code = substr(code, RSTART + RLENGTH)
        if (token == "{" && !brace_depth++)
            in_enum = last == "enum" || second_last == "enum" || code_starts_enum
        else if (token == "}") brace_depth ? brace_depth-- : linkage_depth--
        else if (token == "(") parenthesis_depth++
        else if (token == ")") parenthesis_depth--
        else if (token ~ /^[A-Za-z_]/ && (brace_depth ? in_enum && !parenthesis_depth && last ~ /^[{,]$/ : \
                 !parenthesis_depth || (parenthesis_depth == 1 && second_last last == "(*")))
            check_name(token)
        second_last = last
        last = token
    }
}

{
    code = ""
    strip_line()
    code_starts_enum = code ~ /^NNK__ENUM/
    if (code ~ /^ *#/) scan_directive()
    else if (!is_continuation) scan_declarations()
    is_continuation = (is_continuation || $0 ~ /^ *#/) && $0 ~ /\\$/
}

END {
    if (pragma_depth) report_leak("a pragma is pushed and not popped")
    if (brace_depth || parenthesis_depth || linkage_depth)
        report_leak("the brackets are unbalanced, so names may have been missed")
}
