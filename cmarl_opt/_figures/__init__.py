"""The drawing behind `cmarl_opt.plots`."""
