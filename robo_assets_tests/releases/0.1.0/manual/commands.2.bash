robo-assets init raw/droid raw/navsim --config mine.toml --out prepared
