mkdir -p logs/monday logs/tuesday
printf '0.1,0.2\n0.3,0.4\n0.5,0.6\n' > logs/monday/arm.csv
printf '1.0,2.0\n' > logs/tuesday/arm.csv
export PYTHONPATH="$PWD"
robo-assets build --kind sensor_logs:SensorLogs --raw logs --out out/logs --set 'val_groups=["tuesday"]' --set row_step=2
