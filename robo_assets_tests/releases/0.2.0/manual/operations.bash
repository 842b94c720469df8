python -c 'import dagster as dg

import robo_assets


@dg.asset(deps=[dg.AssetKey(["droid", "splits"])])
def world_model() -> None: ...


defs = dg.Definitions.merge(robo_assets.build_definitions("robo_assets.toml"), dg.Definitions([world_model]))
dg.Definitions.validate_loadable(defs)
'
