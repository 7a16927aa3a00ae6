"""Rounds of coordinate descent on the dual, which start Newton's method on large forms.

A Newton step costs several products with the whole kernel matrix, and so does a
preconditioner for it. Minimising over one point at a time, in random order, costs
about one product for each pass, and its rate depends on the mean eigenvalue where that
of conjugate gradients depends on the largest. The equalities are held by an augmented
Lagrangian.
"""

from __future__ import annotations

import math
import os
from time import monotonic

import numpy as np

from fenchelsvm.ir.form import DualForm, Solution, Status
from fenchelsvm.ir.optimality import assess
from fenchelsvm.ir.stop import Stop
from fenchelsvm.ir.terms import Curvature
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.newton.sweeps import sweeper
from fenchelsvm.solvers.newton.system import entries_of, product

G=lambda k,v: float(os.environ.get(k,v))
BLOCK = int(G("BLOCK",512))
PENALTY = G("PEN",0.25)
UPDATES = G("UPD",4)
VISITS = G("VIS",1)
MAX_VISITS = int(G("MV",8))
SWEEPS = int(G("SW",1))


class Rounds:
    def __init__(self, form: DualForm, stop: Stop, start: Solution | None) -> None:
        self.form, self.stop, self.points = form, stop, form.points.single()
        self.sweep, self.data = sweeper(form.terms)
        alpha = form.terms.project(start.alpha if start else np.zeros(len(form)))
        self.alpha = alpha.reshape(-1, form.outputs).copy()
        self.scores = form.scores(alpha).reshape(self.alpha.shape).copy()
        lengths = np.square(form.E).sum(axis=1)
        self.penalty = PENALTY * form.diagonal.mean() / form.lam / (lengths.mean() or 1)
        self.q = form.diagonal / form.lam + self.penalty * lengths
        self.offsets = self.penalty * self._excess()
        self.rng, self.steps = np.random.default_rng(0), 0
        self.buffer = aligned((3 * BLOCK + 64) ** 2, self.points.dtype)
        self.active = np.arange(len(self.alpha))
        self.synced = self.alpha.copy()

    def _excess(self) -> Array:
        return self.form.E.T @ self.alpha - self.form.h.reshape(-1, self.form.outputs)

    def run(self):
        import time
        form=self.form
        full=np.inf
        smooth=form.terms.is_smooth
        while True:
            act=self.active
            terms=form.terms.take(act)
            t=(self.scores[act]+form.E[act]@self.offsets).ravel()
            a=self.alpha[act].ravel()
            d=2*terms.distances(a,t).reshape(len(act),-1).max(axis=1)/form.scale
            viol=d.max()
            if len(act)<len(self.alpha) and viol<max(G("RE",.3)*full,.8*self.stop.tol):
                rest=np.setdiff1d(np.arange(len(self.alpha)),act)
                self.scores[rest]=self.saved[rest]+product(self.points.take(rest),self.points,form.columns((self.alpha-self.synced).ravel())).reshape(len(rest),-1)/form.lam
                self.active=np.arange(len(self.alpha)); continue
            if len(act)==len(self.alpha): full=viol; self.saved=self.scores.copy(); self.synced=self.alpha.copy()
            new,H=terms.respond(t,a,self.q[act].repeat(form.outputs))
            give=(entries_of(H).reshape(len(act),-1).max(axis=1)*self.q[act]).clip(0,1-1e-9)
            if os.environ.get("NW") and (smooth or self.steps%10==0): print(self.steps,f"{time.process_time():.2f} viol {viol:.1e} {len(act)} curved {len(H.index)} exc {np.abs(self._excess()).max():.1e} rms {np.sqrt(np.mean(np.square(new-a))):.1e}",getattr(self,'tot',0))
            if viol<=.8*self.stop.tol or monotonic()>self.stop.deadline: print('visits/n',self.tot/len(self.alpha),end=' '); break
            if smooth:
                visits=np.minimum(1+VISITS*give/(1-give)+self.rng.random(len(act)),MAX_VISITS).astype(int) if self.steps else np.ones(len(act),int)
            else:
                self.active=act[(d>0)|(give>0)]; visits=np.ones(len(self.active),int)
            if self.steps and G("P",0):
                gain=np.linalg.norm((new-a).reshape(len(act),-1),axis=1)
                if smooth: gain=gain/np.sqrt(give+1e-300)/(1-give)**G("R",.5)
                else: gain=gain[(d>0)|(give>0)]
                gain=gain**G("P",0); want=gain/gain.mean()*G("SH",1)+G("FL",0)
                if smooth: want=want+(d>G("DV",.3)*viol)
                visits=np.minimum(want+self.rng.random(len(want)),MAX_VISITS).astype(int)
            self.tot=getattr(self,'tot',0)+visits.sum()
            self._pass(visits); self.steps+=1
        return Solution(self.alpha.ravel(),self.offsets.ravel(),steps=self.steps)

    def _pass(self, visits):
        form=self.form
        count=max(-(-int(visits.sum())//BLOCK),1)
        visits=np.minimum(visits,count)
        who=np.repeat(np.arange(len(visits)),visits)
        turn=np.arange(len(who))-np.repeat(np.cumsum(visits)-visits,visits)
        first=self.rng.permutation(len(visits))%count
        block=(first[who]+turn*count//visits[who])%count
        if G("CL",0):
            lm=self.points.take(self.rng.choice(self.active,4*count))
            near=self.points.take(self.active[who]).block(lm).argmax(axis=1)
            block=np.empty(len(who),int); block[np.argsort(near,kind='stable')]=np.arange(len(who))*count//len(who)
        members=np.split(self.active[who[np.argsort(block,kind="stable")]],np.cumsum(np.bincount(block))[:-1])
        targets=self.points.take(self.active)
        for rows in members:
            rows=np.unique(rows)
            points=self.points.take(rows)
            K=points.padded_block(points,self.buffer)
            old=self.alpha[rows]
            order=np.concatenate([self.rng.permutation(len(rows)) for _ in range(SWEEPS)])
            self.sweep(self.data,rows,order,K,float(form.lam),self.scores[rows],(form.E,self.penalty,self.offsets),self.q/G('OM',1),self.alpha)
            change=form.columns((self.alpha[rows]-old).ravel())
            self.scores[self.active]+=product(targets,points,change).reshape(len(self.active),-1)/form.lam
            self.offsets+=min(1,UPDATES/count)*self.penalty*self._excess()
