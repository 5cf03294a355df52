# Migrates C that nnk-convert 0.1.0 generated for a leaky ReLU with slope 0, or for a clamp from 0 to 0. The library
# takes 0.0f there as unset, and -0.0f as an explicit zero. Any other model needs no migration, and is left unchanged.
# Usage: sed -i.bak -f tools/migrate_model.sed net.c
s/\(activation_args\.slope = \)0\.0f;/\1-0.0f;/
/activation_args\.low = 0\.0f;/{
    N
    s/low = 0\.0f\(;.*activation_args\.high = 0\.0f;\)/low = -0.0f\1/
}
