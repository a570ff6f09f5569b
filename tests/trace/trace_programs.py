"""Programs for the tests on the CPU and on the GPU. See conftest.py for their marks and what they start with."""

RAISING = {
    "augmented assignment": """
        h = x.exp()  # saved
        h += 1  # IPL101
        h.sum().backward()  # backward
    """,
    "another view, and a later write": """
        h = x * 1
        y = h[0].sin()  # saved
        h[1] = 0  # IPL101
        h.detach().mul_(2)  # write
        torch.autograd.grad(y.sum(), x)  # backward
    """,
    "a write before the save is innocent": """
        h = x * 1
        h += 1
        y = h.sin()  # saved
        with torch.no_grad():
            torch.add(h, 1, out=h)  # IPL101
        y.sum().backward()
    """,
    "an op that saves what it writes": """
        h = x * 1
        h *= h  # IPL101 saved
        h.sum().backward()
    """,
    "saved by a write to a view": """
        h = x * 1
        h[0].relu_()  # saved
        h.add_(1)  # IPL101
        h.sum().backward()
    """,
    "the overwritten tensor that the backward reaches": """
        w = torch.ones_like(x, requires_grad=True)
        other = w.exp()
        h = x.sigmoid()  # saved
        other += 1
        h += 1  # IPL101
        (h + other).sum().backward(inputs=[x])
    """,
    "inplace layer": """
        layers = [nn.Sigmoid()]
        layers.append(nn.Dropout(0.5, inplace=True))  # defined
        y = nn.Sequential(*layers)(x)  # IPL102 saved
        y.sum().backward()
    """,
    "custom Function": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, value):
                ctx.save_for_backward(value)
                return value * value
            @staticmethod
            def backward(ctx, grad):
                return 2 * ctx.saved_tensors[0] * grad
        square = Square.apply
        h = x * 1
        y = square(h)  # saved
        h.zero_()  # IPL101
        y.sum().backward()
    """,
    "reentrant checkpoint": """
        from torch.utils.checkpoint import checkpoint
        def block(h):
            h = h.exp()  # saved
            h += 1  # IPL101
            return h
        checkpoint(block, x, use_reentrant=True).sum().backward()  # backward
    """,
    "argument of a checkpoint": """
        from torch.utils.checkpoint import checkpoint
        h = x * 2
        y = checkpoint(net, h, use_reentrant=False)  # saved
        h += y  # IPL101
        h.sum().backward()  # backward
    """,
    "argument that only the checkpoint saves": """
        from torch.utils.checkpoint import checkpoint
        h = x * 2
        y = checkpoint(lambda scale, h: (h + scale).exp(), 2, h, use_reentrant=False)  # saved
        h.zero_()  # IPL101
        y.sum().backward()  # backward
    """,
    "argument of a reentrant checkpoint": """
        from torch.utils.checkpoint import checkpoint
        h = x * 2
        y = checkpoint(net, h, use_reentrant=True)  # saved
        h += y  # IPL101
        h.sum().backward()  # backward
    """,
    **{
        f"under {transform}": f"""
        def energy(p):
            h = p.exp()  # saved
            h += 1  # IPL101
            return h.sum()
        {transform}(x).sum().backward()
    """
        for transform in (
            "torch.func.grad(energy)",
            "torch.vmap(energy)",
            "torch.vmap(torch.func.grad(energy))",
            "torch.func.jacrev(energy)",
        )
    },
    "write in a backward hook": """
        h = x.exp()  # saved
        y = h * 2
        def spoil(grad):
            h.detach().zero_()  # IPL101
        y.register_hook(spoil)
        y.sum().backward()  # backward
    """,
    "second-order gradient": """
        (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)  # saved
        with torch.no_grad():
            net[0].weight.mul_(2)  # IPL202
        slope.square().sum().backward()
    """,
    "write in another thread": """
        from concurrent.futures import ThreadPoolExecutor
        def forward():
            return x.exp()  # saved
        def spoil(h):
            h.add_(1)  # IPL101
        with ThreadPoolExecutor(2) as pool:
            h = pool.submit(forward).result()
            pool.submit(spoil, h).result()
        h.sum().backward()  # backward
    """,
    "foreach step": """
        optimizer = torch.optim.Adam(net.parameters(), foreach=True)
        y = net(x)  # saved
        y.sum().backward(retain_graph=True)
        optimizer.step()  # IPL201
        y.mean().backward()  # backward
    """,
    "the user's own optimizer": """
        class Plain(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for p in self.param_groups[0]["params"]:
                    p -= p.grad  # IPL201
        optimizer = Plain(net.parameters(), {})
        y = net(x)
        y.sum().backward(retain_graph=True)
        optimizer.step()  # via
        y.mean().backward()
    """,
    "a trainer that runs the forward inside the step": """
        def training_step():
            h = net(x).exp()  # saved
            h += 1  # IPL101
            h.sum().backward()
        torch.optim.SGD(net.parameters()).step(training_step)
    """,
    "load_state_dict": """
        y = net(x)  # saved
        net.load_state_dict(net.state_dict())  # IPL202
        y.sum().backward()
    """,
    "carried state": """
        cell = nn.GRUCell(4, 4).to(DEVICE)
        def advance(state):
            return cell(x, state)
        state = None
        for _ in range(2):
            state = advance(state)  # IPL203
            state.sum().backward()  # backward
    """,
    "carried state, below a call that holds the whole loop": """
        import types
        def train(model):
            state = x
            for _ in range(2):
                state = model(state)  # IPL203
                state.sum().backward()
            return model
        job = types.SimpleNamespace(model=net)
        for _ in range(2):
            job.model = train(job.model)
    """,
    "carried state, around a call that holds the backward": """
        def train_step(first):
            for _ in range(2):
                first = last = net(first)
            last.sum().backward()
            return last
        state = x
        for _ in range(2):
            state = train_step(state)  # IPL203
    """,
    "carried total, with the graph retained": """
        optimizer = torch.optim.SGD(net.parameters())
        total = 0
        for _ in range(2):
            loss = net(x).sum()  # saved
            total = total + loss  # IPL203
            total.backward(retain_graph=True)
            optimizer.step()  # write
    """,
    "freed graph": """
        h = net(x)  # saved
        h.sum().backward()  # backward
        h.mean().backward()  # IPL204
    """,
    "a result that is made once and reused": """
        h = x.exp()  # saved
        for _ in range(2):
            net(h).sum().backward()  # IPL204 backward
    """,
    "freed by the backward that reached it": """
        w = torch.ones_like(x, requires_grad=True)
        h = x.exp()  # saved
        (h + w).sum().backward(inputs=[w])
        h.sum().backward()  # backward
        h.sum().backward()  # IPL204
    """,
    "leaf": """
        x[0] += 1  # IPL103
    """,
    "chunk": """
        a, b = (x * 1).chunk(2)  # defined
        a *= 2  # IPL104
    """,
    "base of a chunk": """
        h = x * 1
        a, b = h.chunk(2)
        h += 1  # IPL104
        a.sin()  # read
    """,
    "expanded view, refused by the backward": """
        import warnings
        wide = (x * 1)[:1].expand(3, 4)  # defined
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wide[wide < 0] = 0  # IPL104
        wide.sum().backward()  # backward
    """,
    "out argument": """
        torch.exp(x, out=torch.empty_like(x))  # IPL107
    """,
    "inference tensor": """
        with torch.inference_mode():
            table = torch.ones(4, device=DEVICE)  # defined
        x * table[:]  # IPL105
    """,
}

# Each leaves a wrong gradient in `x.grad`, and a right one without the line of its finding.
SILENT = {
    "data": """
        h = x.exp()  # saved
        h.data.mul_(2)  # IPL301
        h.sum().backward()  # backward
    """,
    "data, under another name": """
        raw = net[2].weight.data
        y = net(x)  # saved
        raw[0] = 5  # IPL301
        y.sum().backward()
    """,
    "data, permuted": """
        w = torch.arange(4.0, device=DEVICE)
        y = x * w  # saved
        w.data.copy_(w.flip(0))  # IPL301
        y.sum().backward()
    """,
    "data, rebound": """
        w = torch.ones(4, device=DEVICE)
        y = x * w  # saved
        w.data = w.data * 3  # IPL301
        y.sum().backward()
    """,
    "fused step": """
        optimizer = torch.optim.Adam(net.parameters(), lr=0.5, fused=True)
        y = net(x)  # saved
        y.sum().backward(retain_graph=True)
        optimizer.step()  # IPL301
        y.mean().backward()  # backward
    """,
    "checkpoint": """
        from torch.utils.checkpoint import checkpoint
        def block(h):
            h = h.exp()  # saved
            h += 1  # IPL301
            return h.sin()
        checkpoint(block, x, use_reentrant=False).sum().backward()  # backward
    """,
    "hooks that do not copy": """
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda packed: packed):
            h = x.exp()  # saved
        h += 1  # IPL301
        h.sum().backward()
    """,
}

HARMLESS = {
    "data after the backward": """
        for _ in range(3):
            net(x).sum().backward()
            for p in net.parameters():
                p.data.clamp_(-0.1, 0.1)
    """,
    "data on a branch that the backward leaves out": """
        w = torch.ones_like(x, requires_grad=True)
        h = w.exp()
        h.data.zero_()
        (h + x).sum().backward(inputs=[x])
    """,
    "data in another column": """
        h = x * 1
        y = h[:, 0].sin()
        h.data[:, 1] = 7
        y.sum().backward()
    """,
    "data that is put back": """
        y = net(x)
        weight = net[2].weight
        kept = weight.data.clone()
        weight.data.zero_()
        weight.data.copy_(kept)
        y.sum().backward()
    """,
    "data that no gradient needs": """
        conv = nn.Conv1d(2, 2, 1).to(DEVICE)
        y = conv(x.detach()).sum() + x.sum()
        conv.weight.data.zero_()
        y.backward()
    """,
    "gradcheck": """
        torch.autograd.gradcheck(torch.sin, x[0].double())
        x.sum().backward()
    """,
    "hooks that copy": """
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda packed: packed):
            h = x.exp()
        h += 1
        h.sum().backward()
    """,
    "checkpoint with writes that are not repeated": """
        from torch.utils.checkpoint import checkpoint
        def block(h):
            h = F.dropout(net(h), 0.5).relu_().exp()
            h += 1
            return h
        y = checkpoint(block, x, use_reentrant=False)
        y *= 2
        y.sum().backward()
    """,
    "sparse, complex, functional and subclassed tensors": """
        class Tagged(torch.Tensor):
            pass
        sparse = torch.eye(2, device=DEVICE).to_sparse().mul_(2)
        slopes = torch.func.vmap(torch.func.grad(lambda row: (row * 1).add_(1).sin().sum()))(x)
        y = torch.sparse.mm(sparse, x).as_subclass(Tagged).relu_() + torch.fft.fft(x).conj().abs() + slopes
        y.sum().backward()
    """,
    "scaled half precision": """
        optimizer = torch.optim.SGD(net.parameters())
        scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**30)
        for _ in range(2):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.float16):
                loss = net(x.detach()).float().square().sum()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() < 2.0**30
        net(x).sum().backward()
    """,
    "attention masks": """
        future = torch.full((2, 2), float("-inf"), device=DEVICE).triu(1)
        keep = torch.ones(2, 2, device=DEVICE).tril()
        lowest = (1 - keep) * torch.finfo(torch.float32).min
        scores = x @ x.T
        for masked in (scores + future, scores + keep.log(), scores + lowest + lowest):
            masked.softmax(-1).square().sum().backward(retain_graph=True)
        scores.masked_fill(keep == 0, -torch.inf).logsumexp(-1).sum().backward()
    """,
    "infinity that is repaired": """
        scale = torch.arange(4.0, device=DEVICE).pow(-0.5)
        scale[scale == float("inf")] = 0
        (x * scale).sum().backward()
    """,
    "infinity that is discarded further down": """
        def buckets(distance):
            far = distance.log().long()
            far = far + 2
            far = far.clamp(max=3)
            near = distance.long()
            is_near = distance < 2
            chosen = far
            return torch.where(is_near, near, chosen)
        x[:, buckets(torch.arange(4.0, device=DEVICE))].sum().backward()
    """,
    "a gradient that is masked later": """
        x.relu().sqrt().sum().backward()
    """,
    "missing labels that are left out": """
        labels = torch.tensor([1.0, float("nan")], device=DEVICE) * 2
        known = ~labels.isnan()
        F.mse_loss(x[known, 0], labels[known]).backward()
    """,
    "uninitialised memory": """
        torch.full((64,), torch.nan, device=DEVICE)
        buffer = torch.empty(64, device=DEVICE)
        buffer[:4] = x[0]
        buffer[:4].sum().backward()
    """,
}

NON_FINITE = {
    "root": "x.add(1).abs().mul(0).sqrt().sum().backward()  # IPL401",
    "root, for autograd.grad": """
        h = x + 1
        y = h.sqrt()  # IPL401
        torch.autograd.grad(y.sum(), h)
    """,
    "log of a sigmoid": """
        p = (x * 200).sigmoid()  # defined
        p.log()  # IPL402
    """,
    "edge": "x.acos().sum().backward()  # IPL403",
    "where": """
        root = x.sqrt()  # IPL404
        torch.where(x > 0, root, 0).sum().backward()  # via
    """,
    "eps": """
        p = (x * 2).clamp(max=1 - 1e-8)  # defined
        p.atanh()  # IPL405
    """,
    "division in place": """
        h = x.detach().clone()
        h /= h.sum() * 0  # IPL451
    """,
    "overflow": "(x * 100).exp()  # IPL452",
    "masked row": """
        scores = x.masked_fill(x < 0, float("-inf"))  # defined
        scores.softmax(-1)  # IPL453
    """,
    "log": "x.log()  # IPL454",
    "mean of nothing": "x[x > 5].mean()  # IPL451",
    "integers": "counts = (x > 5).sum(); counts / counts  # IPL451",
    "custom backward": """
        class Broken(torch.autograd.Function):
            @staticmethod
            def forward(ctx, value):
                return value * 1
            @staticmethod
            def backward(ctx, grad):
                return grad / 0  # IPL451
        Broken.apply(x).sum().backward()
    """,
    "a repair of something else": """
        h = x.log()  # IPL454
        first = x + 1
        second = first + 1
        third = second + 1
        torch.where(third > 0, third, 0)
    """,
    "a repair that misses": """
        h = x.log()  # IPL454
        h = torch.where(h.isinf(), 0, h)
        h.sum().item()
    """,
    "data": """
        batch = torch.tensor([[0, 1, float("nan"), 3]], device=DEVICE)  # IPL454
        batch = batch / 2
        net(batch)  # read
    """,
}
