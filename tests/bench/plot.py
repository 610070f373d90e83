def plot_ratios(ratios, sizes, path):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tpurun"})
    from matplotlib import pyplot, ticker

    figure, panels = pyplot.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
    for index, title in enumerate(["libtpurun against the best peer", "Through torch, against Gloo"]):
        panel = panels[index]
        for layout, series in ratios.items():
            panel.plot(sizes, series[index], marker="o", label=layout)
        panel.axhline(1, color="grey", linewidth=1)
        panel.set(title=title, ylabel="times faster", yscale="log" if index else "linear")
        panel.yaxis.set_major_formatter(ticker.ScalarFormatter())
    panels[0].legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
