# Joins the rows of count.c with the plugin's counts, and with a baseline of `core case peer instructions` rows.
# Variables: core, and the paths counts and baseline.

BEGIN {
    OFS = "\t"
    while (baseline != "" && (getline < baseline) > 0)
        if ($1 == core) { library = $3; baseline_count[$2] = $4 }
}

NR == 1 {
    $2 = $2 OFS "instructions"
    print $0 (library ? OFS "peer_instructions" OFS "ratio" : "")
    next
}

{
    if ((getline count < counts) <= 0) { print "FAILED: the plugin gave no count for " $1 > "/dev/stderr"; exit 1 }
    $2 = $2 OFS count
    if (!($1 in baseline_count)) { print $0 (library ? OFS OFS : ""); next }
    ratio = baseline_count[$1] / count
    print $0, baseline_count[$1], sprintf("%.2f", ratio)
    log_sum += log(ratio)
    if (!compared_count++ || ratio < min_ratio) min_ratio = ratio
}

END {
    fflush()
    if (compared_count)
        printf "%s: %s's instructions over nnk's: geometric mean %.3f, minimum %.2f, in %d cases\n", core, library,
               exp(log_sum / compared_count), min_ratio, compared_count > "/dev/stderr"
}
